"""What a Hugging Face config.json says of a model's attention, as numbers that recipes can test.

A trait that the file does not settle is left out, so every kernel that might serve it is kept.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from wheelfactory import files
from wheelfactory.errors import InputError

Config = Mapping[str, Any]
Traits = dict[str, int]
"""`head-size` is a number. Each of the others is 1 or 0."""

DTYPES = ("float16", "bfloat16")
TRAITS = ("head-size", *DTYPES, "dropout", "alibi", "soft-capping", "sliding-window")

# Model families spell the same thing in different ways.
HEAD_SIZE_KEYS = ("head_dim", "kv_channels", "d_kv", "attention_head_dim")
WIDTH_KEYS = ("hidden_size", "n_embd", "d_model", "embed_dim")
HEAD_COUNT_KEYS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
DROPOUT_KEYS = ("attention_dropout", "attn_pdrop", "attention_probs_dropout_prob", "attn_dropout")


def read_traits(path: Path) -> list[Traits]:
    """One entry for each part with attention of its own, such as a text and a vision tower.

    `path` is a config.json, or a folder that holds one.
    """
    file = path / "config.json" if path.is_dir() else path
    fix = "Name a Hugging Face model's config.json, or the folder that holds it."
    try:
        config = json.loads(files.read_text(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON: {error}", fix) from None
    parts = list(_parts(config, {}, nested=False)) if isinstance(config, dict) else []
    if not parts:
        raise InputError(f"{file} describes no model with attention heads", fix)
    return parts


def _parts(config: Config, outer_dtypes: Traits, nested: bool) -> Iterator[Traits]:
    config = {**config, **_table(config, "attn_config")}  # MPT and DBRX keep these apart.
    dtypes = _dtypes(config) or outer_dtypes
    has_heads = _number(config, HEAD_COUNT_KEYS) or any("attention_heads" in key for key in config)
    if has_heads or nested:
        # A nested table is saved without the keys that are at their defaults, which it cannot tell.
        traits = _stated(config) if nested else {**_implied(config), **_stated(config)}
        yield {**dtypes, **traits}
    for key in config:
        inner = _table(config, key)
        if "model_type" in inner or _number(inner, HEAD_COUNT_KEYS):
            yield from _parts(inner, dtypes, nested=True)


def _stated(config: Config) -> Traits:
    """What keys that are there say."""
    traits: Traits = {}
    # Latent attention's queries and keys have two parts, and its values are padded to match.
    latent = _number(config, ("qk_nope_head_dim",)) + _number(config, ("qk_rope_head_dim",))
    if size := latent or _number(config, HEAD_SIZE_KEYS):
        traits["head-size"] = size
    if any("_head_dim" in key and config[key] for key in config) and not latent:
        traits.pop("head-size", None)  # Such as global_head_dim: some layers have another size.
    windows = [key for key in config if "window" in key and key != "max_window_layers"]
    if config.get("use_sliding_window") is False:
        windows = ["use_sliding_window"]
    switches = {
        "dropout": [key for key in DROPOUT_KEYS if key in config],
        "alibi": [key for key in config if "alibi" in key and isinstance(config[key], bool)],
        "soft-capping": [key for key in config if "softcap" in key and "final" not in key],
        "sliding-window": windows,
    }
    for trait, keys in switches.items():
        if keys:
            traits[trait] = int(any(config[key] for key in keys))
    if config.get("position_embedding_type") == "alibi":
        traits["alibi"] = 1
    return traits


def _implied(config: Config) -> Traits:
    """What follows from the keys that a whole config lacks."""
    traits = {"soft-capping": 0, "sliding-window": 0}
    is_rotary = any(key.startswith(("rope_", "rotary")) and config[key] for key in config)
    if is_rotary or config.get("model_type") == "llama":  # Those of Llama 1 and 2 set no such key.
        traits["alibi"] = 0  # Rotary embeddings take its place.
    width, heads = _number(config, WIDTH_KEYS), _number(config, HEAD_COUNT_KEYS)
    has_own_sizes = any("head_dim" in key and config[key] for key in config)
    if width and heads and width % heads == 0 and not has_own_sizes:
        traits["head-size"] = width // heads
    return traits


def _dtypes(config: Config) -> Traits:
    """A model that is stored in another type may be run in either of these."""
    dtype = str(config.get("dtype") or config.get("torch_dtype")).removeprefix("torch.")
    if dtype not in DTYPES:
        return {}
    return {name: int(name == dtype) for name in DTYPES}


def _number(config: Config, keys: tuple[str, ...]) -> int:
    for key in keys:
        if isinstance(config.get(key), int) and config[key] > 0:
            return int(config[key])
    return 0


def _table(config: Config, key: str) -> Config:
    value = config.get(key)
    return value if isinstance(value, dict) else {}
