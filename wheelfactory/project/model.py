"""What a project asks for, whatever file it came from, and what that resolves to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, unquote, urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelfactory.errors import InputError
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.requirements import Line, parse_line
from wheelfactory.spec.target import Target


def path_of(url: str) -> Path:
    """The path of a `file:` URL."""
    return Path(unquote(urlsplit(url).path))


class Kind(StrEnum):
    INDEX = "index"  # A release on a package index.
    ARCHIVE = "archive"  # One wheel or sdist, by its URL or path.
    GIT = "git"
    FOLDER = "folder"


@dataclass(frozen=True)
class File:
    """A wheel or an sdist."""

    filename: str
    url: str  # `file:` for a path. Empty while only a lock that keeps no URLs has been read.
    sha256: str | None = None

    @classmethod
    def at(cls, url: str, sha256: str | None) -> "File":
        return cls(unquote(urlsplit(url).path.rpartition("/")[2]), url, sha256)

    @property
    def hashed_url(self) -> str:
        return f"{self.url}#sha256={self.sha256}" if self.sha256 else self.url


@dataclass(frozen=True)
class Package:
    """One package of a project's set, at one exact source."""

    name: str  # Normalised.
    version: str  # Empty if only a build of its folder or commit can tell.
    kind: Kind = Kind.INDEX
    url: str = ""  # Of its repository or folder.
    commit: str | None = None
    subdirectory: str = ""
    editable: bool = False
    index: str | None = None  # None: the user's default index.
    wheels: tuple[File, ...] = ()  # Once resolved: only those that fit, the best first.
    sdist: File | None = None
    is_own: bool = False  # Asked for by name, and taken from our index in place of any other.
    needs: tuple[str, ...] | None = None  # The packages that it depends on. None: not known.

    @property
    def requirement(self) -> str:
        """Its source, as pip takes it."""
        if self.kind is Kind.INDEX and self.index is None:
            return f"{self.name}=={self.version}"
        url = self.url
        fragments = []
        if self.kind is Kind.GIT:
            url = f"git+{url}@{self.commit}"
        elif self.kind is not Kind.FOLDER:
            file = self.wheels[0] if self.wheels else self.sdist
            if file is None:
                return f"{self.name}=={self.version}"
            url = file.url
            if file.sha256:
                fragments.append(f"sha256={file.sha256}")
        if self.subdirectory:
            fragments.append(f"subdirectory={quote(self.subdirectory)}")
        return f"{self.name} @ {url}#{'&'.join(fragments)}".removesuffix("#")

    @property
    def folder(self) -> Path:
        return path_of(self.url)

    @classmethod
    def in_folder(cls, name: str, version: str, folder: Path, editable: bool) -> "Package":
        return cls(name, version, Kind.FOLDER, folder.resolve().as_uri(), editable=editable)

    @classmethod
    def in_archive(cls, name: str, version: str, file: File, subdirectory: str = "") -> "Package":
        if file.filename.endswith(".whl"):
            return cls(name, version, Kind.ARCHIVE, wheels=(file,))
        return cls(name, version, Kind.ARCHIVE, sdist=file, subdirectory=subdirectory)


@dataclass(frozen=True)
class PackageIndex:
    """An index that a project's files name."""

    name: str
    url: str
    default: bool = False  # It takes the place of the user's default index.
    explicit: bool = False  # It serves only the requirements that name it.
    more: Mapping[str, Any] = field(default_factory=dict)  # Other keys of uv's, such as `format`.


class Lock(Protocol):
    @property
    def path(self) -> Path: ...

    def packages(self, target: Target) -> list[Package]:
        """Those that the lock installs on this target, with all their wheels."""


@dataclass(frozen=True)
class Selected:
    """The extras and groups that were asked for. Each file takes those that it has."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    base: Path = Path()  # What a path in a requirements file is relative to.


@dataclass(frozen=True)
class Project:
    """What one or more files ask for. It knows nothing of a target, or of any index's content."""

    requirements: tuple[Line, ...] = ()
    constraints: tuple[Line, ...] = ()
    overrides: tuple[Line, ...] = ()
    excludes: tuple[str, ...] = ()  # Names to leave out, with what only they need.
    overridden: tuple[str, ...] = ()  # Names for which a lock was made with an override.
    options: tuple[Line, ...] = ()  # The option lines of requirements files.
    indexes: tuple[PackageIndex, ...] = ()
    folders: tuple[Package, ...] = ()  # Local projects. Their dependencies are in `requirements`.
    locks: tuple[Lock, ...] = ()
    uv_settings: Mapping[str, Any] = field(default_factory=dict)  # Keys of [tool.uv].
    build_requirements: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # By package.
    build_variables: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # Likewise.
    requires_python: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()  # All that the files offer.
    groups: frozenset[str] = frozenset()

    @property
    def overridden_names(self) -> set[str]:
        named = {line.requirement.name for line in self.overrides if line.requirement}
        return {*named, *self.overridden}

    def adding(
        self,
        requirements: Iterable[str] = (),
        constraints: Iterable[str] = (),
        overrides: Iterable[str] = (),
        excludes: Iterable[str] = (),
    ) -> "Project":
        def lines(texts: Iterable[str]) -> tuple[Line, ...]:
            return tuple(parse_line("a requirement", text) for text in texts)

        names = tuple(str(canonicalize_name(name)) for name in excludes)
        return self.merged(
            Project(lines(requirements), lines(constraints), lines(overrides), names)
        )

    def merged(self, other: "Project") -> "Project":
        settings = {**self.uv_settings}
        for key, value in other.uv_settings.items():
            if isinstance(value, list) and isinstance(settings.get(key), list):
                settings[key] = [*settings[key], *value]
            elif settings.setdefault(key, value) != value:
                raise InputError(f"the project's files disagree on uv's {key}", "Set it in one.")
        return Project(
            requirements=self.requirements + other.requirements,
            constraints=self.constraints + other.constraints,
            overrides=self.overrides + other.overrides,
            excludes=self.excludes + other.excludes,
            overridden=self.overridden + other.overridden,
            options=self.options + other.options,
            indexes=self.indexes + tuple(i for i in other.indexes if i not in self.indexes),
            folders=self.folders + tuple(f for f in other.folders if f not in self.folders),
            locks=self.locks + other.locks,
            uv_settings=settings,
            build_requirements={**self.build_requirements, **other.build_requirements},
            build_variables={**self.build_variables, **other.build_variables},
            requires_python=self.requires_python & other.requires_python,
            extras=self.extras | other.extras,
            groups=self.groups | other.groups,
        )

    def from_file(self, path: Path) -> "Project":
        """With each requirement marked as coming from this file."""
        marked = tuple(replace(line, file=path) for line in self.requirements)
        return replace(self, requirements=marked)

    def refuse_unknown(self, selected: Selected) -> None:
        for kind, asked, known in (
            ("extra", selected.extras, self.extras),
            ("group", selected.groups, self.groups),
        ):
            for name in asked:
                if name not in known:
                    fix = suggestion(name, known) if known else f"Leave out --{kind}."
                    raise InputError(f"the project has no {kind} {name!r}", fix)


@dataclass(frozen=True)
class Resolution:
    """A project's complete set for one target."""

    target: Target  # With the frameworks and the CUDA that the set holds.
    packages: tuple[Package, ...]  # By name.
    no_cuda: bool = False  # Its torch is a CPU build.
