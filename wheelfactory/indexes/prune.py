"""Which nightlies of a static index or a wheelhouse can go."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.indexes.base import Index
from wheelfactory.indexes.index_file import IndexFile, describe
from wheelfactory.indexes.pins import Pins
from wheelfactory.indexes.static import StaticIndex, existing_static
from wheelfactory.wheels.archive import read_wheel
from wheelfactory.wheels.signatures import bundle_path
from wheelfactory.wheels.statement import read_statement, statement_path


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
    """Keep the newest `keep` commits of each package and target, and whatever is pinned."""
    planned = PrunePlan(holder, keep, [], [])
    for project in holder.projects():
        nightlies = [file for file in holder.all_files(project) if file.is_nightly]
        for group in _groups(nightlies):
            for file in _beyond(keep, group):
                if where := pins.where(file):
                    planned.spared.append((file, where))
                else:
                    planned.to_remove.append(file)
    return planned


def _groups(nightlies: Iterable[IndexFile]) -> Iterable[list[IndexFile]]:
    """Wheels that can stand in for each other. The last wheel for an old Python thus stays."""
    groups: dict[object, list[IndexFile]] = {}
    for file in nightlies:
        target = file.target_fields or {}
        python, abi, _ = file.filename.split("-")[-3:]
        archs = tuple(target.get("archs", ()))
        options = frozenset(file.options.items())
        key = (file.channel, python, abi, target.get("machine"), archs, file.variant, options)
        groups.setdefault(key, []).append(file)
    return groups.values()


def _beyond(keep: int, group: list[IndexFile]) -> list[IndexFile]:
    """A commit whose wheel is yanked or has failed does not count as one that is kept."""
    usable = [file for file in group if not file.yanked and not file.failed]
    commits = sorted({(file.commit_time, file.commit) for file in usable})
    if len(commits) < keep:
        return []
    oldest_kept = commits[-keep][0]
    older = [file for file in group if file.commit_time < oldest_kept]
    return sorted(older, key=lambda file: (file.commit_time, file.filename))
