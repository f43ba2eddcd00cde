"""From the wheels that each fork takes to the places where uv can be told so.

uv applies a source either to the whole project, or to one conflicting extra or group.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from wheelfactory.indexes.install_lines import Access, requirement
from wheelfactory.resolve.choice.wheel_source import Candidate
from wheelfactory.resolve.lock import LockedPackage
from wheelfactory.resolve.readers.pyproject_tables import PyprojectFile
from wheelfactory.resolve.readers.uv_edits import UvFiles, requirements
from wheelfactory.resolve.uv_files.markers import Platform
from wheelfactory.uv_project.choosing import Choice, Part, name_of

Forks = Mapping[frozenset[Part], LockedPackage | None]
"""What each fork has of one package. None: it has none, or one that needs no wheel of ours."""


@dataclass(frozen=True, eq=False)
class Binding:
    """One package's wheel on one platform."""

    locked: LockedPackage
    platform: Platform
    part: Part | None = None  # None: for the whole project.
    is_pinned: bool = True  # False: uv takes whichever of our wheels fits the fork's framework.
    is_optional: bool = False  # Whether to list it there would install it where it was not.

    @property
    def name(self) -> str:
        return self.locked.name

    @property
    def wheel(self) -> Candidate:
        assert self.locked.wheel
        return self.locked.wheel

    @property
    def is_by_url(self) -> bool:
        """Whether a version could mean another file than this one, or one that nobody signed."""
        assert self.wheel.index
        return " @ " in requirement(self.wheel.file, Access(by_hash=bool(self.wheel.index.trust)))

    def serves(self, choice: Choice) -> bool:
        is_in_fork = self.part is None or self.part in choice.selection.fork
        return self.platform == choice.platform and is_in_fork


@dataclass(frozen=True)
class Binder:
    project: UvFiles

    def bindings(self, choices: Sequence[Choice]) -> list[Binding]:
        bindings: list[Binding] = []
        for platform in dict.fromkeys(each.platform for each in choices):
            there = [each for each in choices if each.platform == platform]
            names = {each.name for choice in there for each in choice.compiled if each.wheel}
            for name in sorted(names):
                bindings += self._bind(name, platform, _forks(name, there))
        return [replace(each, is_optional=_is_optional(each, choices)) for each in bindings]

    def _bind(self, name: str, platform: Platform, forks: Forks) -> Iterator[Binding]:
        if same := _one_wheel(list(forks.values())):
            yield Binding(same, platform)
            return

        by_part = []
        for part in sorted(part for part in frozenset().union(*forks) if part.kind):
            if same := _one_wheel([forks[fork] for fork in forks if part in fork]):
                by_part.append(Binding(same, platform, part))

        # No line can speak of the fork that has none of the parts. If every fork has a wheel, the
        # index can serve them all, and there the wheel's own requirement on torch decides.
        plain = forks.get(frozenset())
        if plain and all(each and each.wheel for each in forks.values()):
            unpinned = Binding(plain, platform, is_pinned=False)
            if not any(each.is_by_url for each in (unpinned, *by_part)):
                yield from (unpinned, *by_part)
                return
        if not self._has_source_outside(name, frozenset().union(*forks)):
            yield from by_part

    def _has_source_outside(self, name: str, parts: frozenset[Part]) -> bool:
        """Whether a line that every fork has gives the package a source, which ours would fight."""
        for file in self.project.members:
            is_sourced = any(not (each.extra or each.group) for each in file.sources(name)[0])
            for part, lines in listings(file).items():
                named = [each for each in requirements(lines) if each.name == name]
                if part not in parts and any(is_sourced or each.url for each in named):
                    return True
        return name in self.required_by_url

    @cached_property
    def required_by_url(self) -> set[str]:
        """The packages that another one, which is not the project's own, may require by a URL."""
        members = set(map(name_of, self.project.members))
        entries = self.project.lock.entries
        with_url = {each.name for each in entries if each.source.keys() & {"git", "url"}}
        with_url -= {each.name for each in entries if self.project.is_ours(each)}
        replaced = self.project.record.packages if self.project.record else ()
        with_url |= {each.name for each in replaced if each.source.keys() & {"git", "url"}}

        parents = [e for e in entries if "registry" not in e.source and e.name not in members]
        needed = {edge["name"] for each in parents for edge in each.edges}
        needed |= {need.name for e in replaced for need in requirements(e.requires) if need.url}
        return needed & with_url


def is_bound(locked: LockedPackage, choice: Choice, bindings: Sequence[Binding]) -> bool:
    """Whether a package of that choice gets our wheel."""
    return bool(locked.wheel) and any(e.name == locked.name and e.serves(choice) for e in bindings)


def listings(file: PyprojectFile) -> dict[Part, Sequence[object]]:
    """The requirements of each part of a project."""
    name = name_of(file)
    parts: dict[Part, Sequence[object]] = {Part(name, "", ""): file.declared() or ()}
    parts |= {Part(name, "extra", extra): file.declared(extra) or () for extra in file.extras}
    return parts | {Part(name, "group", group): lines for group, lines in file.groups.items()}


def _is_optional(binding: Binding, choices: Sequence[Choice]) -> bool:
    place = frozenset([binding.part] if binding.part else [])
    alone = [each for each in choices if each.selection.is_bare and each.selection.fork == place]
    alone = [each for each in alone if each.platform == binding.platform]
    return any(binding.name not in (each.name for each in choice.compiled) for choice in alone)


def _forks(name: str, choices: Sequence[Choice]) -> Forks:
    forks: dict[frozenset[Part], LockedPackage | None] = {}
    for choice in choices:
        found = next((each for each in choice.compiled if each.name == name), None)
        forks[choice.selection.fork] = forks.get(choice.selection.fork) or found
    return forks


def _one_wheel(packages: Sequence[LockedPackage | None]) -> LockedPackage | None:
    """The first, if they all have the same wheel."""
    names = {each.wheel.file.filename if each and each.wheel else None for each in packages}
    return packages[0] if len(names) == 1 and None not in names else None
