"""TOML files that users write, read into frozen models that refuse unknown keys."""

import difflib
import re
import tomllib
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from wheelfactory import files
from wheelfactory.errors import InputError, shorten

MAX_BYTES = 2**20  # Of settings, a recipe or a manifest.
MAX_DEPTH = 64
# tomllib's time and memory grow with the square of the number of parts in a key.
_LONG_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}"""
)


class Model(BaseModel):
    """Keys are spelled with hyphens in files, and with underscores in Python."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
        serialize_by_alias=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


M = TypeVar("M", bound=BaseModel)


def _split(value: Any) -> Any:
    if isinstance(value, str | int):
        return [word.strip() for word in str(value).split(",") if word.strip()]
    return value


Words = Annotated[tuple[str, ...], BeforeValidator(_split)]
"""A list, which may also be written as one value or as `a,b`."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The fix for a name that is not among `known`."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(word[:100].lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."


def read_toml(path: Path, newest_format: int = 1) -> dict[str, Any]:
    """Read one of our own versioned files."""
    data = parse_toml(files.read_text(path, MAX_BYTES), path)
    version = data.get("format")
    if isinstance(version, str) and re.fullmatch(r"[0-9]{1,9}", version):
        data["format"] = version = int(version)  # It was in quotes.
    if isinstance(version, int) and version > newest_format:
        raise InputError(f"{path} has format {version}", "Upgrade wheelfactory to read it.")
    return data


def parse_toml(text: str, origin: object) -> dict[str, Any]:
    """Any TOML, within limits. Decimals stay text, so that Python 3.10 is not read as 3.1."""
    too_deep = InputError(f"{origin} is nested over {MAX_DEPTH} levels deep", "Flatten it.")
    too_large = InputError(f"{origin} has a number of over 64 bits", "Put it in quotes.")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        data = tomllib.loads(text, parse_float=str)
    except tomllib.TOMLDecodeError as error:
        cause = f"{origin} is not valid TOML: {shorten(str(error))}"
        raise InputError(cause, "Correct that line.") from None
    except RecursionError:
        raise too_deep from None
    except ValueError:  # Python's own limit on the digits of a number.
        raise too_large from None
    level: list[Any] = [data]
    for _ in range(MAX_DEPTH):
        if any(isinstance(value, int) and value.bit_length() > 64 for value in level):
            raise too_large
        level = [child for value in level for child in _children(value)]
    if level:
        raise too_deep
    return data


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


def validate(model: type[M], data: Mapping[str, Any], origin: object) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    except InputError as error:
        raise InputError(f"{origin}: {error.cause}", error.fix) from None
    where = shorten(".".join(map(str, problem["loc"])))
    if problem["type"] == "extra_forbidden":
        known = _keys_at(model, problem["loc"][:-1])
        fix = suggestion(str(problem["loc"][-1]), known)
        raise InputError(f"{origin}: unknown key {where!r}", fix)
    if problem["type"] == "missing":
        raise InputError(f"{origin}: the key {where!r} is missing", "Add it.")
    message = shorten(problem["msg"].removeprefix("Value error, "), 600)
    raise InputError(f"{origin}: {where} = {shorten(repr(problem['input']))}", f"{message}.")


def load(model: type[M], path: Path) -> M:
    return validate(model, read_toml(path), path)


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        field = model.model_fields.get(str(part).replace("-", "_"))
        model = (field and _model_in(field.annotation)) or model
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, typing.get_args(annotation))), None)


def parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    """A validator that keeps the text as it is, if `parse` accepts it."""

    def check(text: str) -> str:
        try:
            parse(text)
        except re.error as error:
            raise ValueError(f"Not a regular expression: {error}") from None
        return text

    return AfterValidator(check)
