"""TOML files that users write, read into frozen models that refuse unknown keys."""

import difflib
import tomllib
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from wheelfactory import files
from wheelfactory.errors import InputError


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
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."


def read_toml(path: Path, newest_format: int = 1) -> dict[str, Any]:
    """Read a versioned file. Decimals stay text, so that Python 3.10 is not read as 3.1."""
    try:
        data = tomllib.loads(files.read_text(path), parse_float=str)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}", "Correct that line.") from None
    if str(version := data.get("format", "")).isdecimal():
        data["format"] = version = int(version)  # Also when it is in quotes.
    if isinstance(version, int) and version > newest_format:
        raise InputError(f"{path} has format {version}", "Upgrade wheelfactory to read it.")
    return data


def validate(model: type[M], data: Mapping[str, Any], origin: object) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    except InputError as error:
        raise InputError(f"{origin}: {error.cause}", error.fix) from None
    where = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        known = _keys_at(model, problem["loc"][:-1])
        fix = suggestion(str(problem["loc"][-1]), known)
        raise InputError(f"{origin}: unknown key {where!r}", fix)
    if problem["type"] == "missing":
        raise InputError(f"{origin}: the key {where!r} is missing", "Add it.")
    message = problem["msg"].removeprefix("Value error, ")
    raise InputError(f"{origin}: {where} = {problem['input']!r}", f"{message}.")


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
