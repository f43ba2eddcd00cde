"""Pins as stock pip and uv read them. None holds a secret."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import tomlkit

from wheelfactory.downstream.choose import Choice
from wheelfactory.downstream.environment import Environment
from wheelfactory.indexes import Index, IndexFile
from wheelfactory.indexes.install_lines import Access, access, install_lines, requirement, root_for


@dataclass(frozen=True)
class Pins:
    index: Index
    choices: Sequence[Choice]
    environment: Environment

    @cached_property
    def access(self) -> Access:
        first = self.files[0]
        return access(self.index, first.project, root_for(self.index, first))

    @property
    def files(self) -> list[IndexFile]:
        return [choice.wheel.file for choice in self.choices]

    @property
    def companions(self) -> list[str]:
        groups = ([*c.framework_pins(self.environment), *c.companions] for c in self.choices)
        return list(dict.fromkeys(line for group in groups for line in group))

    def pip(self) -> str:
        line = install_lines(self.index, self.files, self.access).pip
        return f"{line} {shlex.join(self.companions)}".strip()

    def constraints(self) -> str:
        """Versions, which serve every Python. A `--hash` here would demand one of every package."""
        pins = [requirement(file, self.access) for file in self.files]
        sources = dict.fromkeys(" ".join(self._source(file)) for file in self.files)
        notes = (
            "" if " @ " in pin else f"  # sha256:{f.sha256}"
            for pin, f in zip(pins, self.files, strict=True)
        )
        return self._with_login("\n".join([*sources, *map(str.__add__, pins, notes)]))

    def requirements(self) -> str:
        """The very files, which pip and uv check against their hashes."""
        pins = [f"{file.project} @ {file.url}#sha256={file.sha256}" for file in self.files]
        return "\n".join([*map(self._with_login, pins), *self.companions])

    def uv(self) -> str:
        """Tables for pyproject.toml. `explicit` keeps every other package away from our index."""
        pins = {file.project: requirement(file, self.access) for file in self.files}
        listed = {f.project: self._source(f) for f in self.files if " @ " not in pins[f.project]}
        base = re.sub(r"[^a-z0-9]+", "-", self.index.name.lower()).strip("-") or "wheels"
        names = {
            source: f"{base}-{n}" if n else base
            for n, source in enumerate(dict.fromkeys(listed.values()))
        }
        lines = ["[project]", "dependencies = ["]
        lines += [f"  {_string(line)}," for line in (*pins.values(), *self.companions)] + ["]"]
        if self.access.username and not self.access.variables:
            lines += ["", "[tool.uv]", 'keyring-provider = "subprocess"']
        for (flag, url), name in names.items():
            lines += [
                "",
                "[[tool.uv.index]]",
                f'name = "{name}"',
                f"url = {_string(self.access.url(url))}",
            ]
            lines += ["explicit = true", *['format = "flat"'] * (flag == "--find-links")]
        if listed:
            lines += ["", "[tool.uv.sources]"]
            lines += [
                f'{project} = {{ index = "{names[each]}" }}' for project, each in listed.items()
            ]
        return "\n".join(lines)

    def advice(self, kind: str) -> list[str]:
        """What the machine that installs needs besides the output."""
        notes = [self.access.note]
        if self.access.variables and kind == "uv":
            notes = ["uv takes the login from ~/.netrc, or UV_INDEX_<NAME>_USERNAME and _PASSWORD."]
        elif self.access.username and not self.access.variables and kind not in ("pip", "uv"):
            notes.append("Install with --keyring-provider subprocess.")
        for backend in filter(None, (choice.torch_backend for choice in self.choices)):
            notes.append(f"Install torch first, from PyTorch's index for {backend}.")
        return list(filter(None, notes))

    def _source(self, file: IndexFile) -> tuple[str, ...]:
        return tuple(self.index.source_flags(file.project, root_for(self.index, file)))

    def _with_login(self, text: str) -> str:
        """pip and uv both expand a variable in a file's URLs."""
        start = self.access.url("://")
        start = start.replace("@", ":${TWINE_PASSWORD}@") if self.access.variables else start
        return re.sub(r"://([^/\s]*@)?", lambda _: start, text)


def _string(text: str) -> str:
    return tomlkit.string(text).as_string()
