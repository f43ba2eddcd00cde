"""What a source says of itself in files that can be read without running it."""

import posixpath
from email.message import Message

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.sources.resolve import read_file
from wheelfactory.spec.builds.build import Build, LockedSet
from wheelfactory.spec.builds.provenance import SourceRecord
from wheelfactory.spec.core_metadata import metadata_of_pyproject, parse_metadata
from wheelfactory.spec.pyproject import parse_pyproject
from wheelfactory.spec.targets.markers import marker_values


def stated_metadata(source: SourceRecord, subdirectory: str, cache: Cache) -> Message:
    """An sdist's PKG-INFO, else pyproject.toml's `[project]`. Either may be empty or partial."""
    if source.kind == "sdist" and (info := _read(source, subdirectory, "PKG-INFO", cache)):
        return parse_metadata(info)
    return metadata_of_pyproject(_read(source, subdirectory, "pyproject.toml", cache))


def declared_requirements(build: Build, cache: Cache) -> list[Requirement]:
    """Return pyproject.toml's build requirements, unless the recipe sets them aside."""
    if not build.config.project_requires:
        return []
    text = _read(build.provenance.source, build.config.subdirectory, "pyproject.toml", cache)
    return list(parse_pyproject(text).requires)


def build_requirements(build: Build, cache: Cache) -> list[Requirement]:
    """Return those of the recipe, of --with and of pyproject.toml. A backend may ask for more."""
    found = [*map(Requirement, build.requires()), *declared_requirements(build, cache)]
    environment = marker_values(build.target)
    return [each for each in found if not each.marker or each.marker.evaluate(environment)]


def name_of(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def locked_names(locked: LockedSet) -> set[str]:
    """Name the packages of the project that a build is for. There are none outside a project."""
    with_wheels = map(name_of, (*locked.wheels, *locked.overrides))
    return {*with_wheels, *locked.frameworks, *locked.without_wheels}


def _read(source: SourceRecord, subdirectory: str, name: str, cache: Cache) -> str:
    return read_file(source, posixpath.join(subdirectory, name), cache) or ""
