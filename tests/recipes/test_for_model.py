"""--for-model, on configs with the keys that those families of models have."""

import json
import logging
from pathlib import Path

import pytest

from wheelfactory.errors import InputError
from wheelfactory.spec.for_model import options_for, require_model_options
from wheelfactory.spec.recipe import find_recipe

ROOT = Path(__file__).parents[2]
RECIPE = find_recipe("flash-attention", ROOT)
ALL_SIZES = "32,64,96,128,160,192,224,256"
ALL_FEATURES = "dropout,alibi,softcap,local,uneven-k"
LLAMA = {
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "attention_dropout": 0.0,
    "rope_theta": 500000.0,
    "rope_scaling": None,
    "torch_dtype": "bfloat16",
}
GEMMA = {**LLAMA, "head_dim": 256, "attn_logit_softcapping": 50.0, "sliding_window": 4096}
QWEN = {**LLAMA, "sliding_window": 32768, "use_sliding_window": False, "max_window_layers": 28}
GPT2 = {"n_embd": 768, "n_head": 12, "attn_pdrop": 0.1}
MPT = {"d_model": 4096, "n_heads": 32, "attn_config": {"alibi": True, "attn_pdrop": 0}}
DEEPSEEK = {**LLAMA, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
TOWERS = {"dtype": "float16", "text_config": {"model_type": "x", "num_attention_heads": 16}}


def chosen(folder, *configs, given=None):
    paths = [folder / f"{number}.json" for number in range(len(configs))]
    for path, config in zip(paths, configs, strict=True):
        path.write_text(json.dumps(config))
    options = options_for(RECIPE, paths, given or {})
    return tuple(options[name] for name in ("head-dims", "dtypes", "features"))


@pytest.mark.parametrize(
    ("config", "options"),
    [
        (LLAMA, ("128", "bf16", "none")),
        ({**LLAMA, "head_dim": None, "sliding_window": None}, ("128", "bf16", "none")),
        ({**LLAMA, "final_logit_softcapping": 30.0}, ("128", "bf16", "none")),
        ({**LLAMA, "hidden_size": 2560, "dtype": "float16"}, ("96", "fp16", "uneven-k")),
        ({**LLAMA, "rope_theta": None, "model_type": "llama"}, ("128", "bf16", "none")),
        ({**LLAMA, "rope_theta": None, "model_type": "other"}, ("128", "bf16", "alibi")),
        (QWEN, ("128", "bf16", "none")),
        (GEMMA, ("256", "bf16", "softcap,local")),
        ({**GEMMA, "global_head_dim": 128}, (ALL_SIZES, "bf16", "softcap,local,uneven-k")),
        (GPT2, ("64", "fp16,bf16", "dropout,alibi")),
        (MPT, ("128", "fp16,bf16", "alibi")),
        (DEEPSEEK, ("192", "bf16", "none")),
        (TOWERS, (ALL_SIZES, "fp16", ALL_FEATURES)),
    ],
)
def test_a_model_gets_what_it_uses_and_what_is_unsure(tmp_path, config, options):
    assert chosen(tmp_path, config) == options


def test_several_models_add_up_and_an_option_that_was_given_wins(tmp_path):
    assert chosen(tmp_path, LLAMA, GEMMA) == ("128,256", "bf16", "softcap,local")
    assert chosen(tmp_path, LLAMA, given={"dtypes": "fp16"}) == ("128", "fp16", "none")


def test_a_folder_is_read_and_the_choice_is_printed(tmp_path, caplog):
    (tmp_path / "config.json").write_text(json.dumps({**GPT2, "n_head": 24}), "utf-8-sig")
    with caplog.at_level(logging.INFO, "wheelfactory"):
        options_for(RECIPE, [tmp_path], {})
    assert "head-dims=32" in caplog.text and "does not settle alibi" in caplog.text


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{", "is not JSON"),
        ("[" * 10_000, "is not JSON"),
        ("[1]", "no model with attention"),
        ('{"vocab_size": 5}', "no model with attention"),
        (json.dumps({**LLAMA, "head_dim": 512}), "no head-dims of flash-attention serves"),
    ],
    ids=["cut", "deep", "list", "no heads", "too large"],
)
def test_a_file_that_cannot_be_used_is_named(tmp_path, text, said):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(InputError, match=said):
        options_for(RECIPE, [tmp_path], {})


def test_the_flag_is_refused_where_no_recipe_could_obey_it():
    with pytest.raises(InputError, match="no recipe here"):
        require_model_options([find_recipe("apex", ROOT), None], [Path("config.json")])
