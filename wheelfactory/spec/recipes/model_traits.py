"""What a Hugging Face config.json says of a model's attention, as numbers that recipes can test.

A trait that the file does not settle is left out, so every kernel that might serve it is kept.
A config settles nothing unless model_types.toml lists its type: only the model's code says what
its keys mean.
"""

import functools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.spec import documents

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


class ModelType(documents.Model):
    """A row of model_types.toml, which explains the keys."""

    defaults: dict[str, Any] = {}
    switches: dict[str, str] = {}
    parts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Part:
    """A model, or a piece of one with attention of its own, such as a vision tower."""

    traits: Traits = field(default_factory=dict)
    doubt: str = ""  # Why nothing is known of it, if nothing is.


@functools.cache
def model_types() -> dict[str, ModelType]:
    """The known types, by name."""
    path = Path(__file__).with_name("model_types.toml")
    rows = documents.read_toml(path)
    return {name: documents.validate(ModelType, row, path) for name, row in rows.items()}


def read_parts(path: Path) -> list[Part]:
    """The parts of a model. `path` is a config.json, or a folder that holds one."""
    file = path / "config.json" if path.is_dir() else path
    fix = "Name a Hugging Face model's config.json, or the folder that holds it."
    try:
        config = json.loads(files.read_text(file))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not JSON: {error}", fix) from None
    if not isinstance(config, dict) or not _is_model(config):
        raise InputError(f"{file} describes no model with attention heads", fix)
    return list(_parts(config, str(file), {}, nested=False))


def _is_model(config: Config) -> bool:
    """Whether a table describes a network, or holds one that does."""
    tables = [config, *(_table(config, key) for key in config)]
    return any(
        table.get("model_type")
        or _number(table, HEAD_COUNT_KEYS + WIDTH_KEYS)
        or any("attention_heads" in key for key in table)
        for table in tables
    )


def _parts(config: Config, where: str, outer_dtypes: Traits, nested: bool) -> Iterator[Part]:
    if doubt := _doubt(config):
        yield Part(doubt=f"{where} {doubt}")
        return
    kind = model_types()[config["model_type"]]
    config = {**config, **_table(config, "attn_config")}  # MPT keeps these apart.
    dtypes = _dtypes(config) or outer_dtypes
    if not kind.parts:
        yield Part({**dtypes, **_traits(config, kind, nested)})
    inner_models = [
        key for key in config if key != "attn_config" and _is_model(_table(config, key))
    ]
    for key in dict.fromkeys([*kind.parts, *inner_models]):
        yield from _parts(_table(config, key), f"{key} of {where}", dtypes, nested=True)


def _doubt(config: Config) -> str:
    """Why the keys of a config cannot be taken at their word, if they cannot."""
    name = config.get("model_type")
    if config.get("auto_map"):
        return "names code of its own in auto_map"
    if not name or not isinstance(name, str):
        return "has no model_type"
    if name not in model_types():
        return f"has the model type {name[:60]!r}, which wheelfactory does not know"
    return ""


def _traits(config: Config, kind: ModelType, nested: bool) -> Traits:
    """Return the traits of a model of a known type."""
    whole = {**kind.defaults, **config}
    # A nested table is saved without the keys that are at their defaults, and ours are only a few.
    traits = _stated(config) if nested else {**_implied(whole), **_stated(whole)}
    for trait, key in kind.switches.items():
        if whole.get(key):
            traits[trait] = 1
    return traits


def _stated(config: Config) -> Traits:
    """Return the traits that a config's keys state."""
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
    if "sliding_attention" in str(config.get("layer_types")):
        traits["sliding-window"] = 1
    return traits


def _implied(config: Config) -> Traits:
    """What follows, for a known type, from the keys that a whole config lacks."""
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
    """Return the dtype traits. A model stored in another type may be run in either."""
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
