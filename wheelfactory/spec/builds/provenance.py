"""What a wheel records of its own making. It holds nothing that differs between two runs."""

from typing import Annotated, Literal, TypeVar

from pydantic import Field

from wheelfactory.spec.documents import Model
from wheelfactory.spec.targets.target import Target

FORMATS = (1, 2)
"""Those that can be read. 0.1 wrote the first: see `wheels/attestation/release_faults.py`."""

T = TypeVar("T")
IfPresent = Annotated[T, Field(exclude_if=lambda value: not value)]
"""A key that is written only when it has a value, so that other wheels keep their bytes."""

ConfigSettings = dict[str, str | tuple[str, ...]]
"""What a build backend is given. A key may have several values."""

Hash = Annotated[str, Field(pattern="^[0-9a-f]{40,64}$")]

SMOKE_TEST = "smoke-test"
CHECKS = ("structure", "contents", "symbols", "platform", "gpu-code", "import", SMOKE_TEST)


class PatchRecord(Model):
    name: str
    sha256: str
    text: str  # Kept whole: a branch can be force-pushed, and `rebuild` must not care.


class SourceRecord(Model):
    kind: Literal["git", "sdist", "folder", "wheel"]  # "wheel": adopted.
    location: str  # A URL without credentials, or an sdist's project name.
    commit: str | None = None
    commit_time: int = 0
    ref: str | None = None  # The branch or tag that was asked for. See `Provenance.for_wheel`.
    tag: str | None = None  # The nearest one, if the version comes from `git describe`.
    # Every tag in the history, with its object, where `tag` alone may not give the version.
    tags: Annotated[dict[str, str] | None, Field(exclude_if=lambda tags: tags is None)] = None
    version: str | None = None  # An sdist's.
    sha256: str | None = None  # Of the sdist, the adopted wheel, or the uncommitted content.
    dirty: bool = False
    submodules: dict[str, str] = {}  # Path to commit.
    patches: tuple[PatchRecord, ...] = ()


class BuilderRecord(Model):
    image: str | None = None  # The base image, by digest where it has one.
    supplies_framework: bool = False  # Whether that image's Python and framework were used.
    toolchain: Literal["conda", "system"] = "conda"
    compilers: dict[str, str] = {}  # Program to version.
    conda: tuple[str, ...] = ()  # The toolchain, as name=version=build.
    python: tuple[str, ...] = ()  # The interpreter's packages, likewise.
    requirements: tuple[str, ...] = ()  # Python build requirements, as name==version.


class Expectations(Model):
    """What verification holds a wheel to. It travels in the wheel, so no recipe is needed."""

    binaries: tuple[str, ...] = ()  # Globs over the wheel's paths; each must match.
    imports: tuple[str, ...] = ()  # Empty: every extension module of the wheel.
    requires: tuple[str, ...] = ()  # Run-time extras that its metadata does not state.
    preload: tuple[str, ...] = ()  # Modules to import first, after the framework.
    external_libraries: tuple[str, ...] = ()  # Globs over sonames that other packages provide.
    gpu_code: bool = False  # Whether the binaries must hold kernels for the target's `archs`.
    debug_info: bool = False  # Whether host debug information was asked for.
    smoke_test: str | None = None  # A Python script that exits 0 if a kernel is right.
    test_command: IfPresent[str] = ""  # A shell command that runs the package's own tests.
    test_requires: IfPresent[tuple[str, ...]] = ()
    waive: IfPresent[tuple[str, ...]] = ()  # The checks that it may fail.
    # Libraries for other platforms that came with the source. Here they are only data.
    other_platforms: IfPresent[tuple[str, ...]] = ()
    # Pins that take the place of what the wheel, or its framework, requires of these packages.
    overrides: IfPresent[tuple[str, ...]] = ()
    left_out: IfPresent[tuple[str, ...]] = ()  # Requirements that are left to the installer.
    built_too: IfPresent[tuple[str, ...]] = ()  # Requirements that had no wheel, each one exact.

    @property
    def has_own_test(self) -> bool:
        return bool(self.smoke_test or self.test_command)


class Additions(Model):
    """Packages for a build, beyond those that its recipe and its project name."""

    requires: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.requires or self.conda)

    def plus(self, other: "Additions") -> "Additions":
        return Additions(
            requires=tuple(dict.fromkeys(self.requires + other.requires)),
            conda=tuple(dict.fromkeys(self.conda + other.conda)),
        )


class Download(Model):
    """A repository or a file that a build asked for, and was given."""

    url: str  # As the build wrote it, less any token or signature.
    sha256: IfPresent[Hash | None] = None  # A file's. The other keys are a repository's.
    refs: IfPresent[dict[str, Hash]] = {}  # The commit of each branch and tag that was used.
    commits: IfPresent[tuple[Hash, ...]] = ()  # Those that were used by their hash.
    default_branch: IfPresent[str] = ""  # If it is among `refs`.
    tag_objects: IfPresent[dict[str, Hash]] = {}  # Of the annotated tags among `refs`.

    @property
    def all_commits(self) -> list[str]:
        return sorted({*self.refs.values(), *self.commits})


class Shim(Model):
    """Restores what torch, CUDA or a tool has removed. Kept whole, so `rebuild` needs no table."""

    name: str
    headers: IfPresent[
        dict[str, str]
    ] = {}  # Text to put after a header, or in place of a lost one.
    prelude: IfPresent[str] = ""  # Text to put before each C++ and CUDA file.
    replace_flags: IfPresent[dict[str, str]] = {}
    env: IfPresent[dict[str, str]] = {}


class Provenance(Model):
    format: Literal[1, 2] = 2
    package: str  # The recipe's name.
    # Of the planned inputs. After a `+`, that of `shims`, `downloads` and `forgotten`, which only
    # a build can find. The label holds the start of each.
    digest: str
    label_template: str
    revision: int = 0
    source: SourceRecord
    target: Target
    variant: str | None = None  # The recipe's `--framework` choice.
    options: dict[str, str] = {}  # Those that differ from the recipe's defaults.
    reduced: bool = False  # Whether the options left kernels out.
    env: dict[str, str] = {}  # The user's `--env`.
    constraints: tuple[str, ...] = ()  # The user's.
    recipe_files: dict[str, str] = {}  # Path in the recipe's folder to text.
    builder: BuilderRecord = BuilderRecord()
    expect: Expectations = Expectations()
    subdirectory: IfPresent[str] = ""  # A requirement's, which beats the recipe's.
    added: IfPresent[Additions] = Additions()  # With --with and --conda.
    config_settings: IfPresent[ConfigSettings] = {}  # The user's, which beat the recipe's.
    outside_files: IfPresent[dict[str, str]] = {}  # What the build reads beside its source: hashes.
    built_against: IfPresent[dict[str, str]] = {}  # Build requirements that we built: digests.
    # What the recipe's rules found in the source: for each file and pattern, whether it matches.
    source_has: IfPresent[dict[str, dict[str, bool]]] = {}
    kernels: IfPresent[tuple[tuple[str, ...], ...]] = ()  # Read from the binaries: `archs.Kernels`.
    shims: IfPresent[tuple[Shim, ...]] = ()
    downloads: IfPresent[tuple[Download, ...]] = ()
    forgotten: IfPresent[tuple[str, ...]] = ()  # Requirements that the code imports, unstated.

    @property
    def planned_digest(self) -> str:
        """The digest that a plan gives, on any machine, before anything has compiled."""
        return self.digest.partition("+")[0]

    @property
    def adopted(self) -> bool:
        return self.source.kind == "wheel"

    def for_wheel(self) -> "Provenance":
        """Drop the ref, so that a commit gives the same bytes however it was named.

        The ref is a fact about the run, and is in the statement beside the wheel.
        """
        if self.format == 1:  # A rebuild. It must record what the original does, ref and all.
            return self
        return self.model_copy(update={"source": self.source.model_copy(update={"ref": None})})
