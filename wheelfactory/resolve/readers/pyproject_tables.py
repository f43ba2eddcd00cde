"""The tables of one pyproject.toml that say what it needs, and the workspace that it is in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.utils import canonicalize_name
from pydantic import BeforeValidator

from wheelfactory.files import read_text
from wheelfactory.resolve.readers.common import Name, Table, read_toml
from wheelfactory.spec import documents
from wheelfactory.spec.requirements import read_requirements

FILE_NAME = "pyproject.toml"
AsList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class UvSource(documents.Model):
    """An entry of [tool.uv.sources]. An unknown key is refused: it could change the code."""

    git: str | None = None
    rev: str | None = None
    tag: str | None = None
    branch: str | None = None
    lfs: bool | None = None
    url: str | None = None
    subdirectory: str = ""
    path: str | None = None
    editable: bool | None = None
    package: bool = True  # False: only its dependencies are installed.
    workspace: bool = False
    index: str | None = None
    marker: str = ""
    extra: Name | None = None
    group: Name | None = None


class Workspace(Table):
    members: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class Uv(Table):
    sources: dict[Name, Annotated[tuple[UvSource, ...], AsList]] = {}
    workspace: Workspace | None = None
    dev_dependencies: tuple[str, ...] = ()
    default_groups: Literal["all"] | tuple[Name, ...] | None = None


class Tools(Table):
    uv: Uv = Uv()
    poetry: dict[str, Any] = {}
    pixi: dict[str, Any] = {}
    setuptools: dict[str, Any] = {}


class ProjectTable(Table):
    name: Name
    version: str = ""
    requires_python: str = ""
    dynamic: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    optional_dependencies: dict[Name, tuple[str, ...]] = {}


class PyprojectDocument(Table):
    project: ProjectTable | None = None
    dependency_groups: dict[Name, tuple[str | dict[str, str], ...]] = {}
    tool: Tools = Tools()


@dataclass(frozen=True)
class PyprojectFile:
    path: Path
    document: PyprojectDocument

    @classmethod
    def load(cls, path: Path) -> "PyprojectFile":
        return cls(path, documents.validate(PyprojectDocument, read_toml(path), path))

    @property
    def folder(self) -> Path:
        return self.path.resolve().parent

    @cached_property
    def root(self) -> "PyprojectFile":
        """The workspace's, whose sources and settings apply to each member; else this one."""
        if not self.document.tool.uv.workspace:
            for folder in self.folder.parents:
                if (folder / FILE_NAME).is_file():
                    above = PyprojectFile.load(folder / FILE_NAME)
                    return above if self.folder in above.member_folders() else self
        return self

    def member_folders(self) -> list[Path]:
        workspace = self.document.tool.uv.workspace or Workspace()
        excluded = self._matching(workspace.exclude)
        found = [each for each in self._matching(workspace.members) if each not in excluded]
        return [self.folder, *(each for each in found if (each / FILE_NAME).is_file())]

    def members(self) -> "dict[str, PyprojectFile]":
        """The projects of its workspace, by name."""
        files = [PyprojectFile.load(folder / FILE_NAME) for folder in self.root.member_folders()]
        return {each.document.project.name: each for each in files if each.document.project}

    def _matching(self, patterns: Sequence[str]) -> list[Path]:
        globs = [each for each in patterns if each.strip("./")]
        return [path.resolve() for pattern in globs for path in sorted(self.folder.glob(pattern))]

    def sources(self, name: str) -> "tuple[tuple[UvSource, ...], PyprojectFile]":
        """Return a package's sources, and the file that their paths are relative to."""
        owner = self if name in self.document.tool.uv.sources else self.root
        return owner.document.tool.uv.sources.get(name, ()), owner

    def declared(self, extra: str = "") -> Sequence[str] | None:
        """The dependencies of the project or of one extra. None if only its backend knows."""
        metadata = self.document.project
        if metadata is None:
            return None
        key = "optional-dependencies" if extra else "dependencies"
        if key not in metadata.dynamic:
            return metadata.optional_dependencies.get(extra, ()) if extra else metadata.dependencies
        directive = self.document.tool.setuptools.get("dynamic", {}).get(key, {})
        if extra:
            by_extra = {str(canonicalize_name(name)): each for name, each in directive.items()}
            directive = by_extra.get(extra, {})
        names = directive.get("file")
        if not names:
            return None
        paths = [self.folder / name for name in ([names] if isinstance(names, str) else names)]
        return [line.text for line in read_requirements(paths) if line.requirement]

    @property
    def extras(self) -> set[str]:
        dynamic = self.document.tool.setuptools.get("dynamic", {}).get("optional-dependencies", {})
        metadata = self.document.project
        return {
            *map(canonicalize_name, dynamic),
            *(metadata.optional_dependencies if metadata else ()),
        }

    @property
    def hides_extras(self) -> bool:
        """Whether only its build backend knows which extras it has."""
        metadata = self.document.project
        if metadata is None:
            return self.has_setup
        return "optional-dependencies" in metadata.dynamic and not self.extras

    @property
    def has_setup(self) -> bool:
        """Whether setuptools' own files describe a project. A setup.cfg may be only a linter's."""
        config = self.folder / "setup.cfg"
        is_configured = config.is_file() and "[metadata]" in read_text(config)
        return is_configured or (self.folder / "setup.py").is_file()

    @property
    def groups(self) -> dict[str, Sequence[str | dict[str, str]]]:
        groups: dict[str, Sequence[str | dict[str, str]]] = {**self.document.dependency_groups}
        if older := self.document.tool.uv.dev_dependencies:
            groups["dev"] = [*groups.get("dev", ()), *older]
        return groups

    @property
    def default_groups(self) -> Sequence[str] | None:
        """The project's default groups, or None if it sets none."""
        defaults = self.document.tool.uv.default_groups
        return list(self.groups) if defaults == "all" else defaults
