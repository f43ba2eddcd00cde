"""Which nightlies of a static index or a wheelhouse can go."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.indexes.base import Index
from wheelfactory.indexes.index_file import IndexFile, describe
from wheelfactory.indexes.operations.pins import Pins
from wheelfactory.indexes.static.index import StaticIndex, existing_static
from wheelfactory.spec.builds.provenance import Provenance
from wheelfactory.spec.targets.wheel_name import WheelName
from wheelfactory.wheels.attestation.signatures import bundle_path
from wheelfactory.wheels.attestation.statement import read_statement, statement_path
from wheelfactory.wheels.reading.archive import read_wheel


class Wheelhouse:
    """A folder of wheels, with as much of a static index's interface as pruning needs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        paths = sorted(folder.glob("*.whl"))
        self._files = [describe(read_wheel(path), read_statement(path)) for path in paths]

    def __str__(self) -> str:
        return str(self.folder)

    def projects(self) -> list[str]:
        return sorted({file.project for file in self._files})

    def all_files(self, project: str) -> list[IndexFile]:
        return [file for file in self._files if file.project == project]

    def provenance(self, file: IndexFile) -> Provenance | None:
        return read_wheel(self.folder / file.filename).provenance

    def remove(self, project: str, doomed: Sequence[IndexFile], reason: str = "") -> None:
        for file in doomed:
            wheel = self.folder / file.filename
            for path in (wheel, statement_path(wheel), bundle_path(wheel)):
                files.remove(path)


@dataclass(frozen=True)
class PrunePlan:
    holder: StaticIndex | Wheelhouse
    keep: int
    to_remove: list[IndexFile]
    spared: list[tuple[IndexFile, str]]  # Old enough to go, but pinned there.

    def carry_out(self) -> None:
        by_project: dict[str, list[IndexFile]] = {name: [] for name in self.holder.projects()}
        for file in self.to_remove:
            by_project.setdefault(file.project, []).append(file)
        # Those with wheels to delete go first: on a full disk, they make room for the others.
        for project in sorted(by_project, key=lambda name: not by_project[name]):
            self.holder.remove(project, by_project[project], f"--keep {self.keep}")


def holder_at(index: Index) -> StaticIndex | Wheelhouse:
    folder = Path(index.location)
    if isinstance(index, StaticIndex) and not index.exists() and any(folder.glob("*.whl")):
        return Wheelhouse(folder)
    return existing_static(index, "prune", "Use the registry's own cleanup policies.")


def plan(holder: StaticIndex | Wheelhouse, keep: int, pins: Pins) -> PrunePlan:
    """Keep the newest `keep` commits of each package, source and target, and whatever is pinned."""
    planned = PrunePlan(holder, keep, [], [])
    for project in holder.projects():
        nightlies = [file for file in holder.all_files(project) if file.is_nightly]
        for group in _groups(nightlies, pins):
            for file in _superseded(group, keep, holder):
                if where := pins.where(file):
                    planned.spared.append((file, where))
                else:
                    planned.to_remove.append(file)
    return planned


def _groups(nightlies: Iterable[IndexFile], pins: Pins) -> Iterable[list[IndexFile]]:
    """Wheels that can stand in for each other, as far as the catalog tells.

    So the last wheel for an old Python stays, and that of a fork or of a branch that is in use.
    """
    groups: dict[object, list[IndexFile]] = {}
    for file in nightlies:
        target = file.target_fields or {}
        name = WheelName.split(file.filename)
        tags = (name.python, name.abi)
        hardware = (target.get("machine"), target.get("glibc"), tuple(target.get("archs", ())))
        choices = (file.variant, frozenset(file.options.items()))
        repository = (file.source_location or "").rstrip("/").removesuffix(".git")
        source = (repository, file.patched, file.ref if file.ref in pins.refs else None)
        groups.setdefault((file.channel, tags, hardware, choices, source), []).append(file)
    return groups.values()


def _superseded(
    group: list[IndexFile], keep: int, holder: StaticIndex | Wheelhouse
) -> Iterator[IndexFile]:
    """List the wheels that have `keep` later commits built the same way, oldest first.

    A commit whose wheel is yanked or has failed does not count as one that is kept.
    """
    ways: dict[str, object] = {}

    def way_of(file: IndexFile) -> object:
        """Read only when needed: on a bucket, each is a request."""
        if file.filename not in ways:
            ways[file.filename] = _way_of_building(holder.provenance(file))
        return ways[file.filename]

    group = sorted(group, key=lambda file: (file.commit_time, file.filename))
    usable = [file for file in reversed(group) if not file.yanked and not file.failed]
    commits = list(dict.fromkeys((file.commit_time, file.commit) for file in usable))
    if len(commits) < keep:
        return
    for file in group:
        if file.commit_time >= commits[keep - 1][0]:
            return
        later: set[str | None] = set()
        for other in usable:
            if other.commit_time <= file.commit_time or len(later) == keep:
                break
            if way_of(other) == way_of(file):
                later.add(other.commit)
        if len(later) == keep:
            yield file


def _way_of_building(made: Provenance | None) -> object:
    """What the user chose for a wheel, and its entry in the catalog does not show."""
    if not made:
        return None
    # `bump` puts the day before a frozen patch's name, and a nightly may be told its version.
    patches = [re.sub(r"^\d{4}-\d\d-\d\d-", "", patch.name) for patch in made.source.patches]
    env = {name: value for name, value in made.env.items() if "VERSION" not in name}
    image = (made.builder.image or "").partition("@")[0]  # Its digest moves with each `bump`.
    builder = (made.builder.toolchain, image, made.expect.debug_info)
    return patches, env, made.added, made.subdirectory, made.label_template, builder
