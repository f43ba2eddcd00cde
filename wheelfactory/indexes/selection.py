"""Find the wheels that a user names by package, by exact version or by file name."""

from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from wheelfactory.errors import InputError
from wheelfactory.indexes.base import Index
from wheelfactory.indexes.index_file import IndexFile, check_channel
from wheelfactory.indexes.static import StaticIndex, existing_static
from wheelfactory.spec.recipe import find_recipe


def select(index: Index, word: str) -> list[IndexFile]:
    """`NAME==VERSION` means that label alone, in every channel and for every Python."""
    if word.endswith(".whl"):
        name = unquote(Path(word).name)
        there = index.all_files(name.partition("-")[0])
        found = [file for file in there if file.filename == name]
    else:
        project, version = _exact(word)
        there = index.all_files(project)
        found = [file for file in there if Version(file.version) == version]
    if not found:
        newest = sorted({file.version for file in there}, key=Version)[-5:]
        fix = f"Its newest versions are {', '.join(newest)}." if there else "See wheelfactory list."
        raise InputError(f"{index} does not hold {word}", fix)
    return found


def holdings(
    index: Index, names: Sequence[str], channel: str | None, project: Path
) -> list[IndexFile]:
    """The wheels of these packages, or of all. A recipe's name stands for its distribution."""
    if isinstance(index, StaticIndex):
        existing_static(index, "list", "")
    if channel:
        check_channel(channel)
    found = []
    for name in names or index.projects():
        there = index.all_files(name) or index.all_files(_distribution(name, project))
        found += _newest_first([file for file in there if channel in (None, file.channel)])
    return found


def _distribution(name: str, project: Path) -> str:
    try:
        return find_recipe(name, project).distribution or name
    except InputError:
        return name


def _newest_first(found: list[IndexFile]) -> list[IndexFile]:
    by_name = sorted(found, key=lambda file: file.filename)
    return sorted(by_name, key=lambda f: (Version(f.version), f.build or (0, "")), reverse=True)


def _exact(word: str) -> tuple[str, Version]:
    try:
        requirement = Requirement(word)
        clauses = list(requirement.specifier)
        if len(clauses) == 1 and clauses[0].operator in ("==", "==="):
            return requirement.name, Version(clauses[0].version)
    except (InvalidRequirement, InvalidVersion):
        pass
    raise InputError(f"{word!r} names no wheel", "Give a file name, or NAME==VERSION+LABEL.")
