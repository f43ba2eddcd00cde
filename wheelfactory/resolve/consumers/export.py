"""Write a lock as stock pip and uv read it. Nothing that is written here holds a secret."""

import functools
import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import tomlkit

from wheelfactory import urls
from wheelfactory.indexes import Index
from wheelfactory.indexes.install_lines import Access, access, install_lines, requirement, root_for
from wheelfactory.resolve.choice.wheel_source import Candidate
from wheelfactory.resolve.lock import Lock, LockedPackage, WheelOrigin
from wheelfactory.resolve.packages import File, Kind, path_of
from wheelfactory.resolve.project import Project

INSTALL_LINE = "pip install --no-deps --only-binary :all: -r"
"""Works for every complete set. Without --no-deps, pip would object to a lock's overrides."""


class Format(StrEnum):
    PIP = "pip"
    UV = "uv"
    CONSTRAINTS = "constraints"
    REQUIREMENTS = "requirements"
    PYLOCK = "pylock"


NAMED_FORMATS = (Format.PIP, Format.UV, Format.CONSTRAINTS, Format.REQUIREMENTS)
PROJECT_FORMATS = (Format.REQUIREMENTS, Format.PYLOCK, Format.UV)


def hashed_requirement(locked: LockedPackage, url: str = "", separator: str = " ") -> str:
    """One package's line of a requirements file. `url` takes the place of its file's own.

    Only the default index is asked by version, so that no other can be mistaken for it.
    """
    package = locked.package
    files = [locked.file] if locked.wheel else list(package.wheels) or package.files
    if not files:
        return f"{locked.name} @ {url}" if url else package.requirement
    if url or not is_by_version(locked):
        pin, files = f"{locked.name} @ {url or source_url(locked)}", files[:1]
    else:
        pin = f"{locked.name}=={locked.version}"
    hashes = [f"--hash=sha256:{file.sha256}" for file in files if file and file.sha256]
    return separator.join([pin, *hashes])


def is_by_version(locked: LockedPackage) -> bool:
    return not locked.wheel and locked.package.is_on_default_index


def source_url(locked: LockedPackage) -> str:
    """The URL of its wheel, or else of its source, with the commit or the subdirectory."""
    return locked.file.url if locked.file else locked.package.direct_url


def with_variables(url: str, project: Project) -> str:
    """Add to a URL the `${VARIABLE}` login that the project's own files give its host."""
    text = " ".join(line.text for line in (*project.options, *project.requirements))
    for scheme, login, host in re.findall(r"(https?://)([^/\s]*\$\{\w+\}@)([^/\s]+)", text):
        if urls.origin(url.removeprefix("git+")) == urls.origin(scheme + host):
            return url.replace("://", f"://{login}", 1)
    return url


def offline_requirements(lock: Lock, folder_of: Callable[[str, str | None], str]) -> str:
    """A requirements file that asks no index, and finds each wheel in its folder."""
    lines = ["--no-index"]
    for each in lock.packages:
        if each.file:
            lines.append(f"--find-links {folder_of(each.name, each.file.sha256)}")
            lines.append(f"{each.name}=={each.version} --hash=sha256:{each.file.sha256}")
    return "\n".join([*lines, ""])


def pylock(
    lock: Lock,
    packages: Iterable[LockedPackage],
    tool: Mapping[str, Any] | None = None,
    folder: Path | None = None,
) -> str:
    """Write these packages of a lock as pylock.toml.

    :param tool: The [tool.wheelfactory] table, for what that format lacks.
    :param folder: For a lock that is committed there. It then has one file of each package, and
        no absolute path.
    """
    document: dict[str, Any] = {"lock-version": "1.0", "created-by": "wheelfactory"}
    document["requires-python"] = f"=={lock.target.python_version}.*"
    document["environments"] = [_marker(lock)]
    document["packages"] = [_pylock_entry(each, folder) for each in packages]
    if tool:
        document["tool"] = {"wheelfactory": tool}
    return tomlkit.dumps(document)


def _pylock_entry(locked: LockedPackage, folder: Path | None) -> dict[str, Any]:
    def table(file: File) -> dict[str, Any]:
        place = {"url": urls.redact(file.url)}
        if folder and locked.wheel and not locked.wheel.index:
            place = {"path": file.filename}  # It is not published yet, and so has no place.
        elif folder and file.url.startswith("file:"):
            place = {"path": os.path.relpath(path_of(file.url), folder)}
        return {"name": file.filename, **place, "hashes": {"sha256": file.sha256}}

    package, file = locked.package, locked.file
    entry: dict[str, Any] = {"name": locked.name}
    if file or package.sdist:
        entry["version"] = locked.version
    if locked.wheel and locked.wheel.index and not locked.wheel.file.url.startswith("file:"):
        entry["index"] = locked.wheel.index.simple_url(
            root_for(locked.wheel.index, locked.wheel.file)
        )

    if file:
        wheels = [file] if folder or locked.wheel else package.wheels
        entry["wheels"] = [table(each) for each in wheels if each.sha256]
    elif package.sdist:
        entry["sdist" if package.kind is Kind.INDEX else "archive"] = table(package.sdist)
    elif package.kind is Kind.GIT:
        entry["vcs"] = {"type": "git", "url": package.url, "commit-id": package.commit}
    else:
        entry["directory"] = {"path": str(package.folder), "editable": package.editable}

    if locked.wheel and package.kind is Kind.GIT and not package.is_ours:
        entry["tool"] = {"wheelfactory": {"source": package.direct_url}}
    elif not file and package.subdirectory and (source := entry.get("vcs") or entry.get("archive")):
        source["subdirectory"] = package.subdirectory
    return entry


@dataclass
class PinWriter:
    """What `pin` prints, with the way in which each installer logs in to our index."""

    lock: Lock
    project: Project  # As it was read, with the `${VARIABLE}` of each login.
    is_complete: bool  # False: the lock has only named wheels, and the installer adds the rest.

    def __post_init__(self) -> None:
        wheels = (each.wheel for each in self.lock.packages)
        self.published = [wheel for wheel in wheels if wheel and wheel.index]

    def text(self, kind: Format) -> str:
        if kind is Format.PYLOCK:
            return pylock(self.lock, self.lock.packages).strip()
        writers = {
            Format.PIP: self._pip_command,
            Format.UV: self._uv_tables,
            Format.CONSTRAINTS: self._constraints,
            Format.REQUIREMENTS: self._all_files if self.is_complete else self._named_files,
        }
        return writers[kind]()

    def advice(self, kind: Format) -> list[str]:
        """What the machine that installs needs besides the text."""
        lock, how = self.lock, self._access
        notes = [how.note]
        if how.variables and kind is Format.UV:
            notes = ["uv takes the login from ~/.netrc, or UV_INDEX_<NAME>_USERNAME and _PASSWORD."]
        elif how.username and kind is Format.PYLOCK:
            notes = ["pylock.toml holds no login. pip and uv take it from ~/.netrc."]
        elif how.username and not how.variables and kind not in (Format.PIP, Format.UV):
            notes.append("Install with --keyring-provider subprocess.")

        local = [e.name for e in lock.packages if e.wheel and not e.wheel.index and _is_path(e)]
        if local:
            notes.append(f"Not published, so pinned by their paths here: {', '.join(local)}.")
        if lacking := [each.name for each in lock.packages if _lacks_token(each, kind)]:
            notes.append(
                f"The token in the URL of {', '.join(lacking)} is left out. To install without "
                "wheelfactory, write it as ${VARIABLE} in the project, and pin in the format "
                "`requirements`."
            )
        if left := [each.name for each in lock.of(WheelOrigin.LEFT)]:
            notes.append(f"The installer builds these, as `build = false` asks: {', '.join(left)}.")
        if kind is Format.REQUIREMENTS and (later := self._without_hashes()):
            notes.append(f"Afterwards run: pip install --no-deps {' '.join(later)}")
        return [note for note in (*notes, *lock.notices) if note]

    def _pip_command(self) -> str:
        files = [wheel.file for wheel in self.published]
        line = install_lines(_index_of(self.published[0]), files, self._access).pip
        return f"{line} {shlex.join(self.lock.left_to_installer)}".strip()

    def _constraints(self) -> str:
        """Versions, which serve every Python. A `--hash` here would demand one of every package."""
        lines = list(dict.fromkeys(" ".join(_source_flags(wheel)) for wheel in self.published))
        for wheel in self.published:
            pin = requirement(wheel.file, self._access)
            lines.append(pin if " @ " in pin else f"{pin}  # sha256:{wheel.file.sha256}")
        return self._with_login("\n".join(lines))

    def _named_files(self) -> str:
        """The very files. Each hash is in its URL, for the same reason."""
        pins = [f"{e.name} @ {e.file.hashed_url}" for e in self.lock.packages if e.file]
        return "\n".join([*map(self._with_login, pins), *self.lock.left_to_installer])

    def _all_files(self) -> str:
        lines = [f"# For {self.lock.environment.describe()}.", f"# {INSTALL_LINE} FILE"]
        for each in self.lock.packages:
            if not each.file:
                continue
            url = ""
            if each.wheel and each.wheel.index:
                url = self._with_login(each.file.url)
            elif not is_by_version(each):
                url = with_variables(each.file.url, self.project)
            lines.append(hashed_requirement(each, url, separator=" \\\n    "))

        for each in self.lock.of(WheelOrigin.LEFT):
            if each.package.sdist:
                url = "" if is_by_version(each) else with_variables(source_url(each), self.project)
                lines.append(f"--no-binary {each.name}")  # It beats the command's --only-binary.
                lines.append(hashed_requirement(each, url, separator=" \\\n    "))
        return "\n".join([*lines, *(f"# Install afterwards: {e}" for e in self._without_hashes())])

    def _without_hashes(self) -> list[str]:
        """pip's arguments for the folders and commits, which it refuses in a file with hashes."""
        left = [each.package for each in self.lock.of(WheelOrigin.LEFT)]
        words = [shlex.quote(urls.redact(each.requirement)) for each in left if not each.sdist]
        folders = [each.package.folder for each in self.lock.of(WheelOrigin.LOCAL)]
        return [*words, *(f"-e {folder}" for folder in folders)]

    def _uv_tables(self) -> str:
        """Tables for pyproject.toml. `explicit` keeps every other package away from our index."""
        lock, how = self.lock, self._access
        pins = {wheel.name: requirement(wheel.file, how) for wheel in self.published}
        by_url = {e.name: f"{e.name} @ {e.file.hashed_url}" for e in lock.packages if e.file}
        others = {
            each.name: each.package.requirement if not each.wheel else by_url[each.name]
            for each in lock.packages
            if each.name not in pins
        }
        dependencies = [*pins.values(), *lock.left_to_installer, *others.values()]

        head, settings = [], []
        if self.is_complete:  # Then `uv sync` takes the tables as a project of their own.
            head = ['name = "pins"', 'version = "0"']
            head.append(f'requires-python = "=={lock.target.python_version}.*"')
            settings.append(f"environments = {_toml_array([_marker(lock)])}")
        if self.is_complete and (overruled := _overruled(lock)):
            overrides = [others.get(name) or by_url[name] for name in overruled]
            settings.append(f"override-dependencies = {_toml_array(overrides)}")
        if how.username and not how.variables:
            settings.append('keyring-provider = "subprocess"')

        tables = [["[project]", *head, f"dependencies = {_toml_array(dependencies)}"]]
        if settings:
            tables.append(["[tool.uv]", *settings])
        tables += self._uv_sources([w for w in self.published if " @ " not in pins[w.name]])
        return "\n\n".join("\n".join(table) for table in tables)

    def _uv_sources(self, wheels: Sequence[Candidate]) -> list[list[str]]:
        """A table for each index, then the one that binds each package to its own."""
        tables, sources = [], []
        names: dict[tuple[str, ...], str] = {}
        for wheel in wheels:
            flag, url = source = _source_flags(wheel)
            if source not in names:
                name = "-".join(re.findall(r"[a-z0-9]+", _index_of(wheel).name.lower())) or "wheels"
                names[source] = f"{name}-{len(names)}" if names else name
                table = ["[[tool.uv.index]]", f'name = "{names[source]}"']
                table += [f"url = {_toml_string(self._access.url(url))}", "explicit = true"]
                if flag == "--find-links":
                    table.append('format = "flat"')
                tables.append(table)
            sources.append(f'{wheel.name} = {{ index = "{names[source]}" }}')
        return [*tables, ["[tool.uv.sources]", *sources]] if sources else []

    @functools.cached_property
    def _access(self) -> Access:
        for wheel in self.published:
            index = _index_of(wheel)
            return access(index, wheel.name, root_for(index, wheel.file))
        return Access()

    def _with_login(self, text: str) -> str:
        """Give each URL the index's user. pip and uv both expand a variable in a file's URLs."""
        start = self._access.url("://")
        if self._access.variables:
            start = start.replace("@", ":${TWINE_PASSWORD}@")
        return re.sub(r"://([^/\s]*@)?", lambda _: start, text)


def _index_of(wheel: Candidate) -> Index:
    assert wheel.index
    return wheel.index


def _source_flags(wheel: Candidate) -> tuple[str, ...]:
    """The flag and the URL with which an installer finds a published wheel."""
    index = _index_of(wheel)
    return tuple(index.source_flags(wheel.name, root_for(index, wheel.file)))


def index_flags(wheels: Iterable[Candidate]) -> list[str]:
    """The flags with which an installer finds all these published wheels."""
    return [word for pair in dict.fromkeys(map(_source_flags, wheels)) for word in pair]


def _overruled(lock: Lock) -> list[str]:
    """Packages of the set that some wheel's metadata wants otherwise. Installers object."""
    names = lock.project.overridden_names
    names.update(need.name for each in lock.packages for need in each.requires if need.url)
    return sorted(names & {each.name for each in lock.packages})


def _marker(lock: Lock) -> str:
    machine = f"sys_platform == 'linux' and platform_machine == '{lock.target.machine}'"
    return f"{machine} and python_version == '{lock.target.python_version}'"


def _is_path(locked: LockedPackage) -> bool:
    return bool(locked.file and locked.file.url.startswith("file:"))


def _lacks_token(locked: LockedPackage, kind: Format) -> bool:
    """Whether a pin's URL cannot work as it is. Only a requirements file has variables."""
    if not locked.file or (is_by_version(locked) and kind is not Format.PYLOCK):
        return False
    has_variable = "${" in locked.file.url and kind is Format.REQUIREMENTS
    return urls.needs_url_secrets(locked.file.url) and not has_variable


def _toml_array(texts: Sequence[str]) -> str:
    return "\n".join(["[", *(f"  {_toml_string(text)}," for text in texts), "]"])


def _toml_string(text: str) -> str:
    return tomlkit.string(text).as_string()
