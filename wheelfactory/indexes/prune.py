"""Which nightlies of a static index or a wheelhouse can go."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from wheelfactory import files
from wheelfactory.indexes.index_file import IndexFile, describe
from wheelfactory.indexes.opening import open_index
from wheelfactory.indexes.static import StaticIndex, existing_static
from wheelfactory.spec.requirements import Line
from wheelfactory.spec.settings import Settings
from wheelfactory.wheels.archive import read_wheel
from wheelfactory.wheels.statement import statement_path

RELEASE_TAG = re.compile(r"(refs/tags/.+|v?\d+(\.\d+)+([.-]?(a|b|rc|post)\.?\d+)*)")


@dataclass(frozen=True)
class PrunePlan:
    to_remove: list[IndexFile]
    spared: list[tuple[IndexFile, Line]]  # Old enough to go, but pinned by that line.


class Wheelhouse:
    """A folder of wheels, with as much of a static index's interface as pruning needs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files = [describe(read_wheel(path), None) for path in sorted(folder.glob("*.whl"))]

    def __str__(self) -> str:
        return str(self.folder)

    def projects(self) -> list[str]:
        return sorted({file.project for file in self._files})

    def all_files(self, project: str) -> list[IndexFile]:
        return [file for file in self._files if file.project == project]

    def remove(self, project: str, doomed: Sequence[IndexFile]) -> None:
        for file in doomed:
            files.remove(self.folder / file.filename)
            files.remove(statement_path(self.folder / file.filename))


def open_holder(settings: Settings) -> StaticIndex | Wheelhouse:
    index = open_index(None, settings)
    folder = Path(index.location)
    if isinstance(index, StaticIndex) and not index.exists() and any(folder.glob("*.whl")):
        return Wheelhouse(folder)
    return existing_static(index, "prune", "Use the registry's own cleanup policies.")


def plan(holder: StaticIndex | Wheelhouse, keep: int, pins: Iterable[Line]) -> PrunePlan:
    """Keep the newest `keep` commits of each package and target, and whatever is pinned."""
    lines = list(pins)
    planned = PrunePlan([], [])
    for project in holder.projects():
        own = [each for each in lines if not each.requirement or each.requirement.name == project]
        for group in _groups(filter(is_nightly, holder.all_files(project))):
            for file in _beyond(keep, group):
                if pin := next((line for line in own if _pins(line, file)), None):
                    planned.spared.append((file, pin))
                else:
                    planned.to_remove.append(file)
    return planned


def carry_out(holder: StaticIndex | Wheelhouse, planned: PrunePlan) -> None:
    for project in holder.projects():
        holder.remove(project, [file for file in planned.to_remove if file.project == project])


def is_nightly(file: IndexFile) -> bool:
    """Built from a git commit that was not asked for as a release's tag."""
    return bool(file.commit) and not RELEASE_TAG.fullmatch(file.ref or "")


def _groups(nightlies: Iterable[IndexFile]) -> Iterable[list[IndexFile]]:
    """Wheels that can stand in for each other. The last wheel for an old Python thus stays."""
    groups: dict[str, list[IndexFile]] = {}
    for file in nightlies:
        archs = (file.target_fields or {}).get("archs")
        python, abi, _ = file.filename.split("-")[-3:]
        machine = (file.target_fields or {}).get("machine")
        key = [file.channel, python, abi, machine, archs, file.variant, dict(file.options)]
        groups.setdefault(files.digest(key), []).append(file)
    return groups.values()


def _beyond(keep: int, group: list[IndexFile]) -> list[IndexFile]:
    """A yanked commit does not count as one that is kept."""
    usable = sorted({(file.commit_time, file.commit) for file in group if not file.yanked})
    oldest_kept = usable[-keep][0] if len(usable) >= keep else 0
    older = [file for file in group if file.commit_time < oldest_kept]
    return sorted(older, key=lambda file: (file.commit_time, file.filename))


def _pins(line: Line, file: IndexFile) -> bool:
    """`==1.0` matches every label, so it spares them all."""
    if not line.requirement or line.requirement.url:
        return file.filename in unquote(line.text)
    clauses = line.requirement.specifier
    is_exact = any(c.operator in ("==", "===") and not c.version.endswith("*") for c in clauses)
    return is_exact and clauses.contains(file.version, prereleases=True)
