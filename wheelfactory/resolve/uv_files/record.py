"""[tool.wheelfactory.lock] in pyproject.toml: what uv.lock held before it took our wheels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wheelfactory.errors import InputError
from wheelfactory.resolve.uv_files.entries import Entry
from wheelfactory.resolve.uv_files.markers import Platform
from wheelfactory.spec import documents
from wheelfactory.spec.builds.provenance import IfPresent

FORMAT = 1
OUR_GROUP = "wheelfactory"  # The dependency group that pins our wheels.


class Replaced(documents.Model):
    """A package of uv.lock whose place our wheels take. Its keys are spelled as in that file."""

    name: str
    version: IfPresent[str] = ""
    source: dict[str, str]
    sdist: IfPresent[dict[str, str]] = {}
    wheels: IfPresent[tuple[dict[str, str], ...]] = ()  # Only if it has no other source.
    requires: tuple[str, ...] = ()
    by: tuple[str, ...]  # Our wheels' file names, up to their tags.
    stated: str = ""  # A digest of what the project said of it. If that differs, it was edited.

    def is_replaced_by(self, filename: str) -> bool:
        return stem_of(filename) in self.by


class Record(documents.Model):
    format: int = FORMAT
    # What was asked for, which a later run asks for again unless it is told otherwise.
    platforms: tuple[Platform, ...] = ()
    extras: IfPresent[tuple[str, ...]] = ()
    groups: IfPresent[tuple[str, ...]] = ()

    places: str = ""  # A digest of where our wheels are taken from.
    stated: str = ""  # A digest of the settings that steer uv's resolver.
    resolution_markers: IfPresent[tuple[str, ...]] = ()  # The lock's, before ours split them.
    packages: tuple[Replaced, ...] = ()

    # Changes to [tool.uv] that can have no marker.
    indexes: tuple[str, ...] = ()  # By name.
    dependency_metadata: IfPresent[tuple[str, ...]] = ()  # Each as NAME==VERSION.
    no_binary_package: IfPresent[tuple[str, ...]] = ()  # The names that we took out of that list.
    keyring_provider: IfPresent[bool] = False

    def is_for_same(self, other: "Record") -> bool:
        """Whether both runs were asked for the same, and take their wheels from the same places."""
        keys = {"platforms", "extras", "groups", "places"}
        return self.model_dump(include=keys) == other.model_dump(include=keys)

    def has_put(self, entry: Entry) -> bool:
        """Whether `wheelfactory lock` put this package into uv.lock."""
        replaced = [each for each in self.packages if each.name == entry.name]
        return any(each.is_replaced_by(name) for each in replaced for name in entry.wheel_names)

    def replaced_by(self, filename: str) -> Replaced | None:
        return next((each for each in self.packages if each.is_replaced_by(filename)), None)


def stem_of(filename: str) -> str:
    """A wheel's name, version and build tag, which its wheels for other Pythons share."""
    return filename.rsplit("-", 3)[0]


def record_in(pyproject: Mapping[str, Any], path: Path) -> Record | None:
    tools = pyproject.get("tool")
    ours = tools.get("wheelfactory") if isinstance(tools, dict) else None
    table = ours.get("lock") if isinstance(ours, dict) else None
    if not isinstance(table, dict):
        return None
    if table.get("format") != FORMAT:
        cause = f"[tool.wheelfactory.lock] in {path} has format {table.get('format')}"
        raise InputError(cause, "Upgrade wheelfactory to read it.")
    return documents.validate(Record, table, f"[tool.wheelfactory.lock] in {path}")
