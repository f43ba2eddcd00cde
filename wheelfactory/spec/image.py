"""The `[image]` table of wheelfactory.toml: what the flags of `wheelfactory image` say."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from wheelfactory.errors import InputError
from wheelfactory.spec.documents import Model, Words, suggestion
from wheelfactory.spec.targets.target import parse_cuda, parse_machine, parse_python, parse_version

DEVICES = ("gpu", "tpu", "cpu")
MAX_USER_ID = 2**31 - 1


def _device(word: str) -> str:
    if word.lower() not in DEVICES:
        raise InputError(f"{word!r} is not a device", suggestion(word, DEVICES))
    return word.lower()


def _system_package(word: str) -> str:
    """Refuse a package name that looks like an option or has a space: it goes into a command."""
    if not re.fullmatch(r"[A-Za-z0-9][\w+.:-]*(=[\w+.:~-]+)?", word, re.ASCII):
        raise InputError(f"{word!r} is not a system package", "Write it like git or git=VERSION.")
    return word


def _user(word: str) -> str:
    match = re.fullmatch(r"[a-z_][a-z0-9_-]{0,31}(?::([1-9][0-9]{0,9}))?", word.strip())
    if not match or int(match[1] or 0) > MAX_USER_ID:
        raise InputError(f"{word!r} is not a user", "Write it like app, or app:1000 with its id.")
    return match[0]


def _module(word: str) -> str:
    if not all(part.isidentifier() for part in word.split(".")):
        raise InputError(f"{word!r} is not a module", "Write it like package.module.")
    return word


def _each(parse: Callable[[str], str]) -> AfterValidator:
    def parse_all(words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(parse(word.strip()) for word in words))

    return AfterValidator(parse_all)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


class ImageContents(Model):
    """What goes into an image. `[image.gpu]` and its like add to it for one device."""

    packages: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    requirements: Annotated[tuple[Path, ...], BeforeValidator(_listed)] = ()
    constraints: Annotated[tuple[Path, ...], BeforeValidator(_listed)] = ()
    extra: Words = ()
    group: Words = ()
    system_packages: Annotated[Words, _each(_system_package)] = ()
    base_image: str | None = None


class ImageSettings(ImageContents):
    """Paths start at the folder of wheelfactory.toml, except `dir`, which starts at `context`."""

    device: Annotated[Words, _each(_device)] = ()
    mode: Annotated[Literal["pinned", "stable", "nightly"] | None, BeforeValidator(_lower)] = None
    cuda: Annotated[Words, _each(parse_cuda)] = ()
    python: Annotated[Words, _each(parse_python)] = ()
    torch: Annotated[Words, _each(parse_version)] = ()
    jax: Annotated[Words, _each(parse_version)] = ()
    platform: Annotated[Words, _each(parse_machine)] = ()
    index: str | None = None
    build_missing: bool = False
    vendor: bool = False
    compilers: bool = True  # Whether to add those that its packages need when they run.
    imports: Annotated[Words, _each(_module)] = Field(default=(), alias="import")
    user: Annotated[str, AfterValidator(_user)] | None = None
    context: Path | None = None
    dir: Path = Path("image")
    network: str | None = None
    tag: str | None = None
    gpu: ImageContents = ImageContents()
    tpu: ImageContents = ImageContents()
    cpu: ImageContents = ImageContents()

    def only_for(self, device: str) -> ImageContents:
        return {"gpu": self.gpu, "tpu": self.tpu, "cpu": self.cpu}[device]
