"""Pins as stock pip and uv read them. None holds a secret."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import tomlkit

from wheelfactory.downstream.choose import Choice
from wheelfactory.downstream.environment import Environment
from wheelfactory.indexes import Index, IndexFile
from wheelfactory.indexes.install_lines import Access, access, install_lines, requirement, root_for


class Format(StrEnum):
    PIP = "pip"
    UV = "uv"
    CONSTRAINTS = "constraints"
    REQUIREMENTS = "requirements"
    PYLOCK = "pylock"  # Only for a whole project.


@dataclass(frozen=True)
class Pins:
    """Wheels that were chosen from one index."""

    index: Index
    choices: Sequence[Choice]
    environment: Environment

    @cached_property
    def access(self) -> Access:
        if not self.files:
            return Access()
        first = self.files[0]
        return access(self.index, first.project, root_for(self.index, first))

    @property
    def files(self) -> list[IndexFile]:
        return [choice.wheel.file for choice in self.choices]

    @property
    def companions(self) -> list[str]:
        """What must be asked for beside the wheels: their frameworks and extras."""
        lines = []
        for choice in self.choices:
            lines += [*choice.framework_pins(self.environment), *choice.companions]
        return list(dict.fromkeys(lines))

    def text(self, kind: Format) -> str:
        writers = {
            Format.PIP: self.pip,
            Format.UV: self.uv,
            Format.CONSTRAINTS: self.constraints,
            Format.REQUIREMENTS: self.requirements,
        }
        return writers[kind]()

    def pip(self) -> str:
        line = install_lines(self.index, self.files, self.access).pip
        return f"{line} {shlex.join(self.companions)}".strip()

    def constraints(self) -> str:
        """Versions, which serve every Python. A `--hash` here would demand one of every package."""
        lines = list(dict.fromkeys(" ".join(self._source(file)) for file in self.files))
        for file in self.files:
            pin = requirement(file, self.access)
            lines.append(pin if _is_url_pin(pin) else f"{pin}  # sha256:{file.sha256}")
        return self.with_login("\n".join(lines))

    def requirements(self) -> str:
        """The very files, which pip and uv check against their hashes."""
        pins = [f"{file.project} @ {file.url}#sha256={file.sha256}" for file in self.files]
        return "\n".join([*map(self.with_login, pins), *self.companions])

    def uv(
        self, others: Sequence[str] = (), uv_settings: Sequence[str] = (), head: Sequence[str] = ()
    ) -> str:
        """Tables for pyproject.toml. `explicit` keeps every other package away from our index.

        `others` are more dependencies. `uv_settings` and `head` go in [tool.uv] and [project].
        """
        pins = [requirement(file, self.access) for file in self.files]
        dependencies = [*pins, *self.companions, *others]
        tables = [["[project]", *head, f"dependencies = {toml_array(dependencies)}"]]
        uv_settings = list(uv_settings)
        if self.access.username and not self.access.variables:
            uv_settings.append('keyring-provider = "subprocess"')
        if uv_settings:
            tables.append(["[tool.uv]", *uv_settings])
        names: dict[tuple[str, ...], str] = {}
        sources = []
        for file, pin in zip(self.files, pins, strict=True):
            if _is_url_pin(pin):
                continue
            source = self._source(file)
            if source not in names:
                names[source] = self._uv_index_name(len(names))
                tables.append(self._uv_index(names[source], *source))
            sources.append(f'{file.project} = {{ index = "{names[source]}" }}')
        if sources:
            tables.append(["[tool.uv.sources]", *sources])
        return "\n\n".join("\n".join(table) for table in tables)

    def advice(self, kind: Format) -> list[str]:
        """What the machine that installs needs besides the output."""
        notes = [self.access.note]
        uses_keyring = self.access.username and not self.access.variables
        if self.access.variables and kind is Format.UV:
            notes = ["uv takes the login from ~/.netrc, or UV_INDEX_<NAME>_USERNAME and _PASSWORD."]
        elif uses_keyring and kind not in (Format.PIP, Format.UV):
            notes.append("Install with --keyring-provider subprocess.")
        for choice in self.choices:
            if backend := choice.torch_backend:
                notes.append(f"Install torch first, from PyTorch's index for {backend}.")
        return [note for note in notes if note]

    def with_login(self, text: str) -> str:
        """Give each URL the index's user. pip and uv both expand a variable in a file's URLs."""
        start = self.access.url("://")
        if self.access.variables:
            start = start.replace("@", ":${TWINE_PASSWORD}@")
        return re.sub(r"://([^/\s]*@)?", lambda _: start, text)

    def _source(self, file: IndexFile) -> tuple[str, ...]:
        """A flag and a URL."""
        return tuple(self.index.source_flags(file.project, root_for(self.index, file)))

    def _uv_index_name(self, number: int) -> str:
        name = re.sub(r"[^a-z0-9]+", "-", self.index.name.lower()).strip("-") or "wheels"
        return f"{name}-{number}" if number else name

    def _uv_index(self, name: str, flag: str, url: str) -> list[str]:
        lines = ["[[tool.uv.index]]", f'name = "{name}"', f"url = {_string(self.access.url(url))}"]
        lines.append("explicit = true")
        if flag == "--find-links":
            lines.append('format = "flat"')
        return lines


def toml_array(texts: Sequence[str]) -> str:
    return "\n".join(["[", *(f"  {_string(text)}," for text in texts), "]"])


def _is_url_pin(pin: str) -> bool:
    return " @ " in pin


def _string(text: str) -> str:
    return tomlkit.string(text).as_string()
