"""What `resolve` is given besides a project and an environment."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

from packaging.version import Version

from wheelfactory.cache import Cache
from wheelfactory.indexes import Index, open_index
from wheelfactory.resolve.choice.wheel_source import WheelSource
from wheelfactory.spec.options import BuildOptions, IndexOptions, RunOptions
from wheelfactory.spec.recipes.recipe import Recipe, all_recipes
from wheelfactory.spec.requirements import Line

if TYPE_CHECKING:
    from wheelfactory.resolve.manifest_sources import ManifestSources


@dataclass(frozen=True)
class Context:
    """Where wheels of ours are, and how a package without a wheel would be built."""

    wheels: WheelSource
    recipes: Sequence[Recipe]
    build: BuildOptions
    run: RunOptions

    @classmethod
    def of(
        cls, index: Index | None, build: BuildOptions, run: RunOptions, indexes: IndexOptions
    ) -> "Context":
        wheels = WheelSource(run.cache, index, lambda url: open_index(url, indexes))
        return cls(wheels, all_recipes(run.project), build, run)

    @property
    def cache(self) -> Cache:
        return self.run.cache

    def without_wheels(self) -> "Context":
        """Return a context in which our index has no say."""
        return replace(self, wheels=WheelSource(self.cache))


class Scope(Enum):
    """Which packages a lock holds."""

    ALL = auto()
    ADDITIONS = auto()  # The named wheels, and what they need that the environment lacks.
    NAMED = auto()  # Only the named wheels. An installer finds what they need.


@dataclass(frozen=True)
class Pin:
    """What an earlier lock had for one package. Any part may be empty."""

    version: Version | None = None  # With its label, for a wheel of ours.
    hashes: frozenset[str] = frozenset()  # The sha256 of its wheel or its sdist.
    url: str = ""  # Its repository, at a commit.


@dataclass(frozen=True)
class Policy:
    """The rules of one resolution. The defaults are those of `pin -r`."""

    scope: Scope = Scope.ALL
    # For the plan of a build, which finds an existing wheel by its digest. What is built must not
    # depend on which wheels exist already.
    for_building: bool = False
    releases_first: bool = True  # A release of ours beats a newer pre-release.
    prefer: Mapping[str, str] = field(default_factory=dict)  # Versions to keep where they fit.
    pins: Mapping[str, Pin] = field(default_factory=dict)
    bounds: Sequence[Line] = ()  # Constraints that give way to whatever the project says.
    manifest: "ManifestSources | None" = None  # Its sources take the place of any other.
    # A source of the manifest that has no wheel yet is read, to find out what it will need.
    reads_unbuilt_sources: bool = False
    takes_unpublished: bool = False  # A wheel that only the wheelhouse has is as good as any.
    # A backend that lacks a package which no index has is no error: the run may build that too.
    builds_build_requirements: bool = False
    # For an image: jax gets this device's plugin, and only `gpu` gets wheels that need CUDA.
    device: str | None = None
    adds_nvcc: bool = False  # For an image: NVIDIA's wheels of it, if a package needs it to run.
    # If given, only these sdists, each NAME==VERSION, may be asked for their metadata. Asking can
    # take minutes, and uv may try a hundred old ones before it gives up.
    sdists_to_ask: Collection[str] | None = None
