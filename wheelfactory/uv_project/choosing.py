"""Which wheel each package gets, on each platform and with each choice of extras and groups."""

import itertools
import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from wheelfactory.environments.uv.frameworks import Impossible
from wheelfactory.errors import InputError
from wheelfactory.resolve.choice.wheel_source import Candidate
from wheelfactory.resolve.environment import Environment
from wheelfactory.resolve.lock import Lock, LockedPackage, WheelOrigin
from wheelfactory.resolve.policy import Context, Policy
from wheelfactory.resolve.project import Project, ProjectFiles
from wheelfactory.resolve.readers import uv_lock
from wheelfactory.resolve.readers.pyproject_tables import PyprojectFile
from wheelfactory.resolve.readers.uv_edits import UvFiles
from wheelfactory.resolve.targets import resolve_near
from wheelfactory.resolve.uv_files.markers import Platform
from wheelfactory.spec.targets.target import Target

log = logging.getLogger(__name__)


class Part(NamedTuple):
    """An extra or a dependency group of a workspace's member, or with no kind, the member."""

    member: str
    kind: str  # "extra" or "group", as uv's files spell them.
    name: str

    def __str__(self) -> str:
        return f"--{self.kind} {self.name}" if self.kind else f"--package {self.member}"


@dataclass(frozen=True)
class Selection:
    """Flags for `uv sync`. uv resolves each set of conflicting parts by itself, as a fork."""

    files: ProjectFiles
    fork: frozenset[Part]
    is_asked: bool = False  # Whether the user's own flags chose it.
    is_bare: bool = False  # Whether it has only the place that a binding is written in.


@dataclass(frozen=True)
class Choice:
    """What one selection installs on one platform."""

    selection: Selection
    target: Target  # As it was stated.
    lock: Lock

    @property
    def platform(self) -> Platform:
        return platform_of(self.target)

    @property
    def compiled(self) -> list[LockedPackage]:
        """The packages that uv would compile. Those that have a `wheel` can take ours."""
        ours = [each for each in self.lock.of(WheelOrigin.OURS) if not each.package.is_ours]
        return [*ours, *self.lock.missing]

    def __str__(self) -> str:
        return " ".join([str(self.platform), *sorted(map(str, self.selection.fork))])


def platform_of(target: Target) -> Platform:
    return Platform(target.python_version, target.machine)


@dataclass
class Chooser:
    project: UvFiles  # Its lock has the sources, or its record has.
    asked: ProjectFiles
    seen: Environment
    context: Context
    _projects: dict[Selection, Project] = field(default_factory=dict)

    def choices(self, target: Target) -> list[Choice]:
        """One for each selection that exists on this target. The one that was asked for is first.

        :raises Impossible: That one does not.
        """
        asked, *others = self.selections
        choices = [self._choice(asked, target)]
        for selection in others:
            try:
                choices.append(self._choice(selection, target))
            except InputError as error:  # Such as an extra that is for another platform.
                log.debug("left out: %s: %s", " ".join(selection.files.flags), error.cause)
        return choices

    def built_targets(self) -> list[Target]:
        """The Pythons and machines for which the index has a wheel of any locked package."""
        wheels = self.context.wheels
        names = wheels.held({each.name for each in self.project.lock.entries})
        published = (wheel for name in names for wheel in wheels.published(name))
        found = {pair for wheel in published for pair in _built_for(wheel)}
        return [Target(python=python, machine=machine) for python, machine in sorted(found)]

    def complete_choices(self, target: Target) -> list[Choice]:
        """The choices for a target that nobody named, if some fork of it has all its wheels."""
        try:
            choices = self.choices(target)
        except Impossible:
            return []
        is_built = any(each.compiled and not each.lock.missing for each in choices)
        return choices if is_built else []

    @cached_property
    def selections(self) -> list[Selection]:
        """What was asked for, then everything else that `uv sync` can be asked for.

        Conflicting parts are taken alone and in pairs, each time with all the other parts.
        """
        member = self._member(self.asked.member)
        extras = self.asked.extras_among(member.extras)
        groups = self.asked.groups_among(member.groups, member.default_groups)
        fork = self._parts(member, extras, groups) & self._conflicting
        selections = [Selection(self.asked, fork, is_asked=True)]

        for member in self.project.members:
            parts = self._parts(member, member.extras, member.groups)
            free = {each for each in parts if each not in self._conflicting or not each.kind}
            for chosen in self._compatible(sorted(parts - free)):
                fork = frozenset({*free, *chosen} & self._conflicting)
                selections.append(Selection(self._files(member, {*free, *chosen}), fork))
                if len(chosen) == 1:
                    selections.append(Selection(self._files(member, chosen), fork, is_bare=True))
        if self.project.root.document.tool.uv.default_groups == "all":  # That will take ours too.
            files = ProjectFiles(self.asked.paths)
            selections.append(Selection(files, frozenset(), is_bare=True))
        return selections

    def _files(self, member: PyprojectFile, parts: Collection[Part]) -> ProjectFiles:
        return ProjectFiles(
            self.asked.paths,
            extras=tuple(sorted(each.name for each in parts if each.kind == "extra")),
            groups=tuple(sorted(each.name for each in parts if each.kind == "group")),
            no_default_groups=True,
            member=name_of(member) or None,
        )

    def _choice(self, selection: Selection, target: Target) -> Choice:
        if selection not in self._projects:
            path, files = self.project.root.folder / "uv.lock", selection.files
            read = uv_lock.read_text(str(self.project.lock), path, files, self.project.record)
            self._projects[selection] = replace(read, files=files)
        project = self._projects[selection]
        if selection.is_asked:
            project.refuse_unknown_parts()
        lock = resolve_near(project, self.seen, target, self.context, Policy())
        return Choice(selection, target, lock)

    def _member(self, name: str | None) -> PyprojectFile:
        named = (each for each in self.project.members if name_of(each) == name)
        return next(named, self.project.root)

    @staticmethod
    def _parts(
        file: PyprojectFile, extras: Iterable[str], groups: Iterable[str]
    ) -> frozenset[Part]:
        name = name_of(file)
        parts = [Part(name, "", ""), *(Part(name, "extra", each) for each in extras)]
        return frozenset([*parts, *(Part(name, "group", each) for each in groups)])

    def _compatible(self, parts: Sequence[Part]) -> Iterator[tuple[Part, ...]]:
        conflicts = conflicts_of(self.project)
        for size in range(3):
            for chosen in itertools.combinations(parts, size):
                if all(len(each.intersection(chosen)) < 2 for each in conflicts):
                    yield chosen

    @cached_property
    def _conflicting(self) -> frozenset[Part]:
        return conflicting_parts(self.project)


def conflicts_of(project: UvFiles) -> list[set[Part]]:
    """Each set of parts of which at most one can be installed."""

    def part(item: dict[str, str]) -> Part:
        kind = next((key for key in ("extra", "group") if key in item), "")
        return Part(item.get("package", ""), kind, item.get(kind, ""))

    return [set(map(part, each)) for each in project.header.get("conflicts", ())]


def conflicting_parts(project: UvFiles) -> frozenset[Part]:
    return frozenset().union(*conflicts_of(project))


def name_of(file: PyprojectFile) -> str:
    """Empty for a workspace's root that is no project."""
    return file.document.project.name if file.document.project else ""


def _built_for(wheel: Candidate) -> list[tuple[str, str]]:
    """The Pythons and machines that a wheel was built or verified for."""
    _, abi, system = wheel.file.filename.removesuffix(".whl").rsplit("-", 2)
    if abi.startswith("cp3"):
        return [(f"3.{abi[3:]}", "aarch64" if system.endswith("aarch64") else "x86_64")]
    statement = wheel.index.statement(wheel.file) if wheel.index else None
    targets = [wheel.target, *(statement.also_verified if statement else ())]
    return [(each.python, each.machine) for each in targets if each]
