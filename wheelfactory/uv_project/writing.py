"""Write bindings into a workspace's pyproject.toml files.

Each binding is a source and a pin. The source leads uv to our index on that platform, and counts
only for a package that the project lists itself. So any other is listed too.
"""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.environments.uv.package_indexes import login_variables
from wheelfactory.indexes import Index
from wheelfactory.indexes.install_lines import access, root_for
from wheelfactory.indexes.registry import artifact_registry
from wheelfactory.resolve.packages import path_of
from wheelfactory.resolve.readers.pyproject_tables import FILE_NAME, PyprojectFile
from wheelfactory.resolve.readers.uv_edits import requirements
from wheelfactory.resolve.uv_files import markers
from wheelfactory.resolve.uv_files.edits import UV, Editor
from wheelfactory.resolve.uv_files.markers import Platform
from wheelfactory.resolve.uv_files.record import OUR_GROUP, Record
from wheelfactory.spec.targets.markers import applies, marker_values
from wheelfactory.spec.targets.target import Target
from wheelfactory.uv_project.binding import Binder, Binding, listings
from wheelfactory.uv_project.choosing import Part, conflicting_parts, name_of
from wheelfactory.uv_project.sources import Sources, either, url_of, with_extras

INDEX_NAME = "wheelfactory"
LINUX = "sys_platform == 'linux'"
CONSTRAINTS = [*UV, "constraint-dependencies"]
GROUP_KEYS = ["dependency-groups", OUR_GROUP]


@dataclass
class Writer:
    """After `write`, `record` has the changes that no marker shows, and `logins` what uv needs."""

    sources: Sources
    texts: Mapping[Path, str]  # As the user wrote them.
    bindings: Sequence[Binding]
    record: Record = field(default_factory=Record)
    logins: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # For the machines that run `uv sync`.
    _indexes: dict[str, str] = field(default_factory=dict)  # Names, by URL.
    _places: list[object] = field(default_factory=list)  # Each index and source that was written.

    def __post_init__(self) -> None:
        self.project = self.sources.files
        self._editors = {path: Editor(text) for path, text in self.texts.items()}
        self._root = self._editor(self.project.root)

    def write(self) -> dict[Path, str]:
        forks = self._forks()
        if any(each.is_optional for each in self.bindings):
            self._split_environments(forks)
        by_url = Binder(self.project).required_by_url
        for name in sorted({each.name for each in self.bindings}):
            bound = {
                binding: platforms
                for platforms in forks
                for binding in self.bindings
                if binding.name == name and binding.platform == platforms[0]
            }
            self._write_sources(name, bound)
            for part in dict.fromkeys(each.part for each in bound):
                self._write_pins(part, {each: bound[each] for each in bound if each.part == part})
            for binding, platforms in bound.items():
                self._write_needed_urls(binding, platforms)
            if name in by_url:
                self._write_override(name, [each for many in bound.values() for each in many])
            self._allow_wheel(name)
        self._note(places=files.digest(self._places)[:12])
        return {path: str(editor) for path, editor in self._editors.items()}

    def _forks(self) -> list[list[Platform]]:
        """The platforms, with those together that take the same labels."""
        forks: dict[frozenset[object], list[Platform]] = {}
        for platform in sorted({each.platform for each in self.bindings}):
            pins = frozenset(
                (e.name, e.part, e.wheel.file.url if e.is_by_url else e.wheel.version)
                for e in self.bindings
                if e.platform == platform
            )
            forks.setdefault(pins, []).append(platform)
        return list(forks.values())

    def _split_environments(self, forks: Sequence[Sequence[Platform]]) -> None:
        """Have uv resolve our platforms by themselves from the start, which NEVER needs.

        Only where it must be: uv then wants each package without an sdist to have a wheel in each.
        """
        keys = [*UV, "environments"]
        own = self._root.get(keys) or ""
        own = [str(own)] if isinstance(own, str) else list(map(str, own))
        everywhere = [each for platforms in forks for each in platforms]

        if isinstance(self._root.get(keys), str):
            self._root.set(keys, own)
        environments = []
        for marker in own:
            ours = [markers.here(e, marker) for e in forks if any(_holds(marker, p) for p in e)]
            rest = markers.elsewhere(everywhere, marker) if ours else marker
            # uv refuses an environment that no machine can be in.
            machines = markers.usual_machines(self.project.requires_python)
            is_empty = ours and not any(applies(rest, values) for values in machines)
            environments.append(ours if is_empty else [rest, *ours])

        for position, (first, *others) in enumerate(environments):
            if own[position]:
                self._root.get(keys)[position] = first
            else:
                self._root.append(keys, first)
            self._root.append(keys, *others)

    def _write_sources(self, name: str, bound: Mapping[Binding, Sequence[Platform]]) -> None:
        """Write in each file that has a say: a member's own sources hide the root's."""
        whole = {each.platform for each in bound if each.part is None}
        for file in self.project.members:
            own = [e for e in bound if e.part and e.part.member == name_of(file)]
            own = [each for each in own if each.platform not in whole]
            editor = self._editor(file)
            if not (own or editor.sources(name) or file is self.project.root):
                continue
            mine = [*(each for each in bound if each.part is None), *own]
            added = [self._source(each, file, markers.here(bound[each])) for each in mine]
            added += self._narrow_own_sources(name, file, {each: bound[each] for each in mine})
            if added:
                editor.add_sources(name, added)

    def _narrow_own_sources(
        self, name: str, file: PyprojectFile, bound: Mapping[Binding, Sequence[Platform]]
    ) -> Iterator[dict[str, Any]]:
        """Keep the user's sources off our platforms. Yields copies for parts that have no wheel."""
        editor = self._editor(file)
        listed = [
            part
            for part, lines in listings(file).items()
            if any(each.name == name for each in requirements(lines))
        ]
        for position, source in enumerate(editor.sources(name)):
            source = source.unwrap()
            kind = next((key for key in ("extra", "group") if key in source), "")
            part = Part(name_of(file), kind, canonicalize_name(source.get(kind, "")))
            rivals = [each for each in bound if not kind or each.part in (None, part)]
            if not rivals:
                continue
            platforms = {each for rival in rivals for each in bound[rival]}
            marker = source.get("marker", "")
            editor.set_marker(name, position, markers.elsewhere(platforms, marker))

            for other in listed if not kind else ():
                served = {each for e in rivals if e.part in (None, other) for each in bound[e]}
                if left := platforms - served:
                    yield {**source, "marker": markers.here(left, marker), other.kind: other.name}

    def _source(self, binding: Binding, file: PyprojectFile, marker: str) -> dict[str, Any]:
        url = binding.wheel.file.url
        if not binding.is_by_url:
            source = {"index": self._index_name(binding)}
        elif url.startswith("file:"):
            source = {"path": self._path(url, file.folder)}
        else:
            self._index_name(binding)  # uv sends an index's login with the URLs below it.
            source = {"url": url}
        if binding.part:
            source[binding.part.kind] = binding.part.name
        self._places.append(source)
        return {**source, "marker": marker}

    def _write_pins(self, part: Part | None, bound: Mapping[Binding, Sequence[Platform]]) -> None:
        editor, keys = self._place(part)
        unlisted = []
        for binding, platforms in bound.items():
            version = binding.wheel.version if binding.is_pinned else binding.wheel.version.public
            pin = binding.name if binding.is_by_url else f"{binding.name}=={version}"
            line = f"{pin} ; {markers.here(platforms)}"
            if binding.is_optional:
                editor.append(keys, f"{line} and {markers.NEVER}")
                continue
            is_listed = all(self._is_listed(binding.name, part, each) for each in platforms)
            if part or not is_listed:
                editor.append(keys, line)
            if not is_listed and not binding.locked.package.beside:  # No public index has that.
                unlisted.append(binding.name)
            # This also makes uv tell the platforms apart wherever else the package is required.
            # It passes over a constraint that has no version.
            constraint = f"{binding.name}!=0 ; {markers.here(platforms)}"
            if not part and not binding.is_by_url:
                constraint = line
            if constraint not in (self._root.get(CONSTRAINTS) or ()):
                self._root.append(CONSTRAINTS, constraint)

        # uv resolves our platforms apart from the others only if it finds a line for each.
        for name in unlisted[:1]:
            ours = [each for platforms in bound.values() for each in platforms]
            editor.append(keys, f"{name} ; {markers.elsewhere(ours, LINUX)}")

    def _place(self, part: Part | None) -> tuple[Editor, list[str]]:
        """The list of requirements that speaks for a part, or for the whole project."""
        if not part:
            return self._root, GROUP_KEYS
        [file] = [each for each in self.project.members if name_of(each) == part.member]
        if part.kind == "extra":
            return self._editor(file), ["project", "optional-dependencies", part.name]
        return self._editor(file), ["dependency-groups", part.name]

    def _is_listed(self, name: str, part: Part | None, platform: Platform) -> bool:
        """Whether that part lists the package, or with none, whether every fork does."""
        for file in self.project.members:
            for each, lines in listings(file).items():
                is_meant = each == part if part else each not in conflicting_parts(self.project)
                named = [line for line in requirements(lines) if line.name == name]
                if is_meant and any(_holds(line.marker, platform) for line in named):
                    return True
        return False

    def _write_needed_urls(self, binding: Binding, platforms: Sequence[Platform]) -> None:
        """uv lets no wheel of an index require a URL, unless the project names that too."""
        entry = self.sources.entry_of(binding.locked.package)
        ours = {each.name for each in self.bindings if each.platform == binding.platform}
        for need in requirements(self.sources.requires(entry)):
            is_needed = need.url and _holds(need.marker, binding.platform)
            if is_needed and need.name not in ours and not self._is_stated(need.name):
                line = f"{need.name} @ {need.url} ; {markers.here(platforms)}"
                self._root.append(CONSTRAINTS, line)

    def _write_override(self, name: str, platforms: Sequence[Platform]) -> None:
        """Only an override keeps uv from following the URL that another package gives."""
        own = requirements(self.project.settings.get("override-dependencies", ()))
        if any(each.name == name for each in own):
            return
        edges = [e for entry in self.project.lock.entries for e in entry.edges if e["name"] == name]
        edges = [edge for edge in edges if markers.NEVER not in edge.get("marker", "")]
        line = with_extras(name, {extra for edge in edges for extra in edge.get("extra", ())})
        url = url_of(self.sources.named(name)[0].source)
        elsewhere = markers.elsewhere(platforms, either(map(self.sources.marker_of, edges)))
        lines = [f"{line} ; {markers.here(platforms)}", f"{line} @ {url} ; {elsewhere}"]
        self._root.append([*UV, "override-dependencies"], *lines)

    def _allow_wheel(self, name: str) -> None:
        keys = [*UV, "no-binary-package"]
        if listed := [e for e in self._root.get(keys) or () if canonicalize_name(e) == name]:
            self._root.remove(keys, lambda each: each in listed)
            self._note(no_binary_package=(*self.record.no_binary_package, *map(str, listed)))

    def _index_name(self, binding: Binding) -> str:
        """The name of the index that has this wheel. Its table is written on first use."""
        index, file = binding.wheel.index, binding.wheel.file
        assert index
        flag, url = index.source_flags(binding.name, root_for(index, file))
        if url in self._indexes:
            return self._indexes[url]

        taken = {each.get("name") for each in self.project.settings.get("index", ())}
        names = itertools.chain([INDEX_NAME], (f"{INDEX_NAME}-{n}" for n in itertools.count(2)))
        name = next(e for e in names if e not in taken and e not in self._indexes.values())
        self._indexes[url] = name
        self._note(indexes=tuple(self._indexes.values()))

        place = self._path(url, self.project.root.folder) if url.startswith("file:") else url
        table: dict[str, object] = {"name": name, "url": place, "explicit": True}
        if flag == "--find-links":
            table["format"] = "flat"
        if index.client and index.client.needs_login(f"{url}{binding.name}/"):
            table["authenticate"] = "always"  # uv then asks a keyring without a user's name.
            self._log_in(name, index, url, binding.name)
        self._root.append_table([*UV, "index"], table)
        self._places.append(table)
        return name

    def _log_in(self, name: str, index: Index, url: str, package: str) -> None:
        assert index.client
        login = index.client.login()
        variables = login_variables(name)
        self.logins.update(zip(variables, (login.username, login.password), strict=True))
        if not artifact_registry.parse_repository(url):
            self.notes.append(f"uv takes the login from ~/.netrc, or {' and '.join(variables)}.")
            return
        self.notes.append(access(index, package).note)
        if not self._root.get([*UV, "keyring-provider"]):
            self._root.set([*UV, "keyring-provider"], "subprocess")
            self._note(keyring_provider=True)

    def _path(self, url: str, start: Path) -> str:
        """A folder inside the project moves with it."""
        path = path_of(url)
        is_inside = path.is_relative_to(self.project.root.folder)
        return os.path.relpath(path, start) if is_inside else str(path)

    def _is_stated(self, name: str) -> bool:
        members = self.project.members
        return any(each.name == name for file in members for each in self.project.lines(file))

    def _editor(self, file: PyprojectFile) -> Editor:
        return self._editors[file.folder / FILE_NAME]

    def _note(self, **changes: object) -> None:
        self.record = self.record.model_copy(update=changes)


def _holds(marker: object, platform: Platform) -> bool:
    return applies(marker, marker_values(Target(python=platform.python, machine=platform.machine)))
