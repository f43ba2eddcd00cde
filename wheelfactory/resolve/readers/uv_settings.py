"""A project's settings for uv: [tool.uv] of its pyproject.toml, or its uv.toml."""

import functools
import logging
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import urls
from wheelfactory.environments.uv.package_indexes import remember_login
from wheelfactory.resolve.project import PackageIndex, Project
from wheelfactory.resolve.readers.common import Name, Table, as_url, read_toml, reading
from wheelfactory.spec import documents
from wheelfactory.spec.targets.target import FRAMEWORK_PACKAGES

log = logging.getLogger(__name__)

PASSED_ON = (
    *("index-strategy", "keyring-provider", "allow-insecure-host", "no-index", "resolution"),
    *("prerelease", "prerelease-package", "exclude-newer", "exclude-newer-package"),
    *("dependency-metadata", "no-binary", "no-binary-package", "no-build", "no-build-package"),
)
"""Keys that steer the resolution, and that uv gets as they are."""
NOT_APPLIED = {
    "config-settings": "a recipe",
    "config-settings-package": "a recipe",
    "build-constraint-dependencies": "-c",
}
"""Keys that steer uv's own builds, with what does that job here."""


class IndexTable(Table, extra="allow"):
    name: str = ""
    url: str
    default: bool = False
    explicit: bool = False


class UvSettings(Table, extra="allow"):
    folder: Path
    index: tuple[IndexTable, ...] = ()
    index_url: str | None = None
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    constraint_dependencies: tuple[str, ...] = ()
    override_dependencies: tuple[str, ...] = ()
    exclude_dependencies: tuple[Name, ...] = ()
    extra_build_dependencies: dict[Name, tuple[str | dict[str, Any], ...]] = {}
    extra_build_variables: dict[Name, dict[str, str]] = {}

    def project(self) -> Project:
        """All but the constraints, overrides and exclusions, which a lock has applied already."""
        others = self.model_extra or {}
        for key in sorted(NOT_APPLIED.keys() & others.keys()):
            _warn_once(f"uv's {key} does not apply to these builds; {NOT_APPLIED[key]} does that")
        settings = {key: others[key] for key in PASSED_ON if key in others}
        if self.find_links:
            settings["find-links"] = [as_url(each, self.folder) for each in self.find_links]
        with reading(self.folder / "pyproject.toml"):
            build_requirements = {
                name: _beyond_frameworks(entries)
                for name, entries in self.extra_build_dependencies.items()
            }
        return Project(
            indexes=self._indexes(),
            uv_settings=settings,
            build_requirements=build_requirements,
            build_variables=self.extra_build_variables,
        )

    def _indexes(self) -> tuple[PackageIndex, ...]:
        tables = [*self.index, *(IndexTable(url=url) for url in self.extra_index_url)]
        if self.index_url:
            tables.append(IndexTable(url=self.index_url, default=True))
        indexes = []
        for table in tables:
            url = as_url(table.url, self.folder)
            remember_login(table.name, url)
            more = table.model_extra or {}
            indexes.append(PackageIndex(table.name, url, table.default, table.explicit, more))
        return tuple(indexes)


def read_uv_settings(path: Path) -> UvSettings:
    """Read uv's settings of a pyproject.toml. As for uv, a key in the uv.toml beside it wins."""
    folder = path.resolve().parent
    values = {**read_toml(path).get("tool", {}).get("uv", {})}
    if (folder / "uv.toml").is_file():
        path = folder / "uv.toml"
        values |= read_toml(path)
    return documents.validate(UvSettings, {**values, "folder": folder}, path)


def _beyond_frameworks(entries: tuple[str | dict[str, Any], ...]) -> tuple[str, ...]:
    """A build that uses a framework gets the target's anyway."""
    texts = [each if isinstance(each, str) else each.get("requirement", "") for each in entries]
    texts = list(map(urls.take_login, texts))  # They are recorded in the wheel, as --with is.
    frameworks = {*FRAMEWORK_PACKAGES, *FRAMEWORK_PACKAGES.values()}
    return tuple(t for t in texts if canonicalize_name(Requirement(t).name) not in frameworks)


@functools.cache
def _warn_once(text: str) -> None:
    log.warning("%s", text)
