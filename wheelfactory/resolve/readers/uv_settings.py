"""A project's settings for uv: [tool.uv] of its pyproject.toml, or its uv.toml."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import urls
from wheelfactory.environments.uv.package_indexes import remember_login
from wheelfactory.resolve.project import PackageIndex, Project
from wheelfactory.resolve.readers.common import Name, Table, as_url, read_toml, reading
from wheelfactory.spec import documents
from wheelfactory.spec.builds.provenance import ConfigSettings
from wheelfactory.spec.options import EVERY_PACKAGE, PackageOptions
from wheelfactory.spec.requirements import parse_requirement
from wheelfactory.spec.targets.target import FRAMEWORK_PACKAGES

PASSED_ON = (
    *("index-strategy", "keyring-provider", "allow-insecure-host", "no-index", "resolution"),
    *("prerelease", "prerelease-package", "exclude-newer", "exclude-newer-package"),
    *("dependency-metadata", "no-binary", "no-binary-package", "no-build", "no-build-package"),
)
"""Keys that steer the resolution, and that uv gets as they are."""
FOR_ITS_OWN_BUILDS = (
    *("extra-build-dependencies", "extra-build-variables", "config-settings"),
    *("config-settings-package", "no-build-isolation", "no-build-isolation-package"),
)
"""Keys that uv needs again for the packages that are left to it."""

RequirementEntry = str | dict[str, Any]  # A table has it under `requirement`.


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
    extra_build_dependencies: dict[Name, tuple[RequirementEntry, ...]] = {}
    extra_build_variables: dict[Name, dict[str, str]] = {}
    config_settings: ConfigSettings = {}
    config_settings_package: dict[Name, ConfigSettings] = {}
    build_constraint_dependencies: tuple[RequirementEntry, ...] = ()

    def project(self) -> Project:
        """All but the constraints, overrides and exclusions, which a lock has applied already."""
        others = self.model_extra or {}
        settings = {key: others[key] for key in PASSED_ON if key in others}
        if self.find_links:
            settings["find-links"] = [as_url(each, self.folder) for each in self.find_links]
        stated = self.model_dump(mode="json", exclude_defaults=True)
        with reading(self.folder / "pyproject.toml"):
            return Project(
                indexes=self._indexes(),
                uv_settings=settings,
                package_options=tuple(self._package_options()),
                build_constraints=tuple(map(str, _parsed(self.build_constraint_dependencies))),
                uv_build_settings={k: stated[k] for k in FOR_ITS_OWN_BUILDS if k in stated},
            )

    def _package_options(self) -> Iterator[PackageOptions]:
        if self.config_settings:
            yield PackageOptions(EVERY_PACKAGE, config_settings=self.config_settings, is_uvs=True)
        for name, own in self.config_settings_package.items():
            joined = _joined(own, self.config_settings)
            yield PackageOptions(name, config_settings=joined, is_uvs=True)
        for name, variables in self.extra_build_variables.items():
            yield PackageOptions(name, env=variables, is_uvs=True)
        for name, entries in self.extra_build_dependencies.items():
            yield PackageOptions(name, with_=_beyond_frameworks(entries), is_uvs=True)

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


def _parsed(entries: tuple[RequirementEntry, ...]) -> list[Requirement]:
    texts = [each if isinstance(each, str) else each.get("requirement", "") for each in entries]
    # They are recorded in the wheel, as --with is.
    return [parse_requirement(urls.take_login(text)) for text in texts]


def _beyond_frameworks(entries: tuple[RequirementEntry, ...]) -> tuple[str, ...]:
    """A build that uses a framework gets the target's anyway."""
    frameworks = {*FRAMEWORK_PACKAGES, *FRAMEWORK_PACKAGES.values()}
    return tuple(str(e) for e in _parsed(entries) if canonicalize_name(e.name) not in frameworks)


def _joined(own: ConfigSettings, common: ConfigSettings) -> ConfigSettings:
    """As for uv, a key that both have gets all their values, the package's first."""

    def listed(value: str | tuple[str, ...]) -> tuple[str, ...]:
        return (value,) if isinstance(value, str) else value

    joined = dict(own)
    for key in own.keys() & common.keys():
        joined[key] = listed(own[key]) + listed(common[key])
    return joined
