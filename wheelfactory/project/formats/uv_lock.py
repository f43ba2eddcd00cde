"""uv.lock: one graph for every platform, which is walked from the project for one target."""

from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import parse_qs

from packaging.specifiers import SpecifierSet

from wheelfactory.environments.frameworks import Impossible
from wheelfactory.errors import InputError
from wheelfactory.project.formats import pyproject
from wheelfactory.project.formats.common import (
    Name,
    Table,
    as_url,
    checked_commit,
    other_index,
    read_toml,
    reading,
    sha256_of,
)
from wheelfactory.project.markers import applies, marker_values
from wheelfactory.project.model import File, Kind, Package, Project, Selected
from wheelfactory.spec import documents
from wheelfactory.spec.target import Target


class Source(Table):
    registry: str | None = None
    git: str | None = None  # URL?subdirectory=DIR&tag=TAG#COMMIT
    url: str | None = None
    subdirectory: str = ""
    path: str | None = None
    directory: str | None = None
    editable: str | None = None
    virtual: str | None = None  # A project that has only dependencies.


class Edge(Table):
    name: Name
    version: str | None = None  # With `source`, only where the lock has several of that name.
    source: Source | None = None
    extra: tuple[Name, ...] = ()
    marker: str = ""


class Artifact(Table):
    url: str | None = None
    path: str | None = None
    filename: str | None = None
    hash: str | None = None


class Entry(Table):
    name: Name
    version: str = ""
    source: Source
    dependencies: tuple[Edge, ...] = ()
    optional_dependencies: dict[Name, tuple[Edge, ...]] = {}
    dev_dependencies: dict[Name, tuple[Edge, ...]] = {}
    sdist: Artifact | None = None
    wheels: tuple[Artifact, ...] = ()


class Manifest(Table):
    members: tuple[Name, ...] = ()
    overrides: tuple[Edge, ...] = ()
    # The groups of a workspace whose root is no package.
    dependency_groups: dict[Name, tuple[Edge, ...]] = {}


class Document(Table):
    version: int
    requires_python: str = ""
    supported_markers: tuple[str, ...] = ()
    conflicts: tuple[tuple[dict[str, str], ...], ...] = ()
    manifest: Manifest = Manifest()
    package: tuple[Entry, ...] = ()


def read(path: Path, selected: Selected) -> Project:
    data = read_toml(path)
    if str(data.get("version", 1)) != "1":
        raise InputError(
            f"{path} has version {data['version']}", "Upgrade wheelfactory to read it."
        )
    document = documents.validate(Document, data, path)
    lock = UvLock(path, document, selected)
    lock.refuse_conflicts()
    groups = {*document.manifest.dependency_groups}
    groups.update(name for root in lock.roots for name in root.dev_dependencies)
    with reading(path):
        project = Project(
            locks=(lock,),
            overridden=tuple(each.name for each in document.manifest.overrides),
            requires_python=SpecifierSet(document.requires_python),
            extras=frozenset(name for root in lock.roots for name in root.optional_dependencies),
            groups=frozenset(groups),
        )
    return project.merged(pyproject.beside_lock(path))


@dataclass(frozen=True)
class UvLock:
    path: Path
    document: Document
    selected: Selected

    @property
    def roots(self) -> list[Entry]:
        """The project beside the lock, else every member of its workspace."""
        entries = self.document.package
        roots = [each for each in entries if _is_root(each)]
        roots = roots or [each for each in entries if each.name in self.document.manifest.members]
        if entries and not roots and not self.document.manifest.dependency_groups:
            raise InputError(f"{self.path} names no project", "Run `uv lock`.")
        return roots

    def refuse_conflicts(self) -> None:
        for conflict in self.document.conflicts:
            asked = [
                each.get("extra") or each["group"]
                for each in conflict
                if each.get("extra") in self.selected.extras
                or each.get("group") in self.selected.groups
            ]
            if len(asked) > 1:
                cause = f"{self.path} says that {' and '.join(asked)} conflict"
                raise InputError(cause, "Ask for one of them.")

    def packages(self, target: Target) -> list[Package]:
        with reading(self.path):
            values = marker_values(target, SpecifierSet(self.document.requires_python))
            supported = self.document.supported_markers
            if supported and not any(applies(each, values) for each in supported):
                cause = f"{self.path} is not for Python {target.python} on {target.machine}"
                raise Impossible(cause, f"It is for: {'; '.join(supported)}")
            reached, needs = self._walk(values)
            return [
                replace(self._package(entry), needs=tuple(sorted(needs[name])))
                for name, entry in reached.items()
                if not entry.source.virtual and not _is_root(entry)
            ]

    def _walk(self, values: dict[str, str]) -> tuple[dict[str, Entry], dict[str, set[str]]]:
        """The entries that the target needs, and the names that each one depends on."""
        by_name: dict[str, list[Entry]] = {}
        for entry in self.document.package:
            by_name.setdefault(entry.name, []).append(entry)
        choices = self._choice_markers()
        reached: dict[str, Entry] = {}
        needs: dict[str, set[str]] = {"": set()}
        followed = set()
        todo = [("", edge) for edge in self._first_edges()]
        while todo:
            parent, edge = todo.pop()
            if not applies(edge.marker, values, choices):
                continue
            entry = self._entry(edge, by_name.get(edge.name, []))
            if reached.setdefault(entry.name, entry) is not entry:
                cause = f"{self.path} has two versions of {entry.name} for this target"
                raise InputError(cause, "Check --extra and --group, or run `uv lock`.")
            needs[parent].add(entry.name)
            needs.setdefault(entry.name, set())
            for extra in ("", *edge.extra):
                if (entry.name, extra) in followed:
                    continue
                followed.add((entry.name, extra))
                edges = entry.optional_dependencies.get(extra, ()) if extra else entry.dependencies
                todo += [(entry.name, each) for each in edges]
        return reached, needs

    def _first_edges(self) -> list[Edge]:
        edges = []
        for root in self.roots:
            edges.append(Edge(name=root.name, source=root.source, extra=self.selected.extras))
        tables = [root.dev_dependencies for root in self.roots]
        for table in [*tables, self.document.manifest.dependency_groups]:
            for group in self.selected.groups:
                edges += table.get(group, ())
        return edges

    def _choice_markers(self) -> list[str]:
        """Where extras or groups conflict, uv's markers name them like `extra-3-app-cpu`."""
        choices = []
        for root in self.roots:
            project = f"{len(root.name)}-{root.name}"
            choices.append(f"project-{project}")
            choices += [f"extra-{project}-{name}" for name in self.selected.extras]
            choices += [f"group-{project}-{name}" for name in self.selected.groups]
        return choices

    def _entry(self, edge: Edge, named: list[Entry]) -> Entry:
        for entry in named:
            if edge.version in (None, entry.version) and edge.source in (None, entry.source):
                return entry
        cause = f"{self.path} depends on {edge.name}, and does not hold it"
        raise InputError(cause, "Run `uv lock`.")

    def _package(self, entry: Entry) -> Package:
        source, folder = entry.source, self.path.parent
        if source.registry:
            return self._release(entry, source.registry)
        if source.git:
            location, _, commit = source.git.partition("#")
            url, _, query = location.partition("?")
            return Package(
                entry.name,
                entry.version,
                Kind.GIT,
                url=as_url(url, folder),
                commit=checked_commit(commit, entry.name, self.path),
                subdirectory=parse_qs(query).get("subdirectory", [""])[0],
            )
        if archive := source.url or source.path:
            artifact = entry.sdist or next(iter(entry.wheels), Artifact())
            file = File.at(as_url(archive, folder), sha256_of(artifact.hash))
            return Package.in_archive(entry.name, entry.version, file, source.subdirectory)
        if path := source.editable or source.directory:
            return Package.in_folder(
                entry.name, entry.version, folder / path, bool(source.editable)
            )
        cause = f"{self.path} gives {entry.name} a kind of source that is not known"
        raise InputError(cause, "Upgrade wheelfactory to read it.")

    def _release(self, entry: Entry, registry: str) -> Package:
        # The files of a registry that is a folder are relative to it.
        folder = self.path.parent / registry.removeprefix("file://")

        def file(artifact: Artifact) -> File:
            location = artifact.url or artifact.path or artifact.filename or ""
            return File.at(as_url(location, folder), sha256_of(artifact.hash))

        return Package(
            entry.name,
            entry.version,
            index=other_index(as_url(registry, self.path.parent)),
            wheels=tuple(map(file, entry.wheels)),
            sdist=file(entry.sdist) if entry.sdist else None,
        )


def _is_root(entry: Entry) -> bool:
    return "." in (entry.source.editable, entry.source.virtual)
