"""The values that `Settings` is turned into. Code below the API takes these, or parts of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from wheelfactory.cache import Cache
from wheelfactory.spec.builds.provenance import ConfigSettings
from wheelfactory.spec.index import IndexSettings
from wheelfactory.spec.targets.label import DEFAULT_TEMPLATE

DEFAULT_CACHE_SIZE = 50 * 2**30
DEFAULT_WHEELHOUSE = Path("wheelhouse")
EVERY_PACKAGE = "*"


def setting_words(settings: ConfigSettings) -> list[str]:
    """Spell config settings as the values of flags: KEY=VALUE, repeated for a list."""
    words = []
    for key, given in settings.items():
        values = [given] if isinstance(given, str) else given
        words += [f"{key}={value}" for value in values]
    return words


@dataclass(frozen=True)
class RunOptions:
    """How this machine builds and verifies wheels."""

    cache: Cache
    cache_size: int = DEFAULT_CACHE_SIZE
    cache_remote: str | None = None
    out: Path = DEFAULT_WHEELHOUSE
    builder: str = "auto"
    sandbox: bool = True
    plain: bool = False
    jobs: int | None = None
    memory: int | None = None
    ray: str | None = None
    ray_wait: int = 0
    torch_index: str | None = None
    project: Path = Path()
    private_keys: tuple[Path, ...] = ()  # Files that a package's code must never be able to read.


@dataclass(frozen=True)
class PackageOptions:
    """What is said of one package alone. `package_options.for_package` applies it."""

    name: str  # Normalised, or EVERY_PACKAGE.
    env: dict[str, str] = field(default_factory=dict)
    with_: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    option: dict[str, str] = field(default_factory=dict)
    patch: tuple[str, ...] = ()  # A file is named by its absolute path.
    toolchain: Literal["conda", "system"] | None = None
    config_settings: ConfigSettings = field(default_factory=dict)
    allow_download: tuple[str, ...] = ()
    waive: tuple[str, ...] = ()
    test_command: str = ""
    test_requires: tuple[str, ...] = ()
    build: bool | None = None
    is_uvs: bool = False  # It is from a project's own files, and not from wheelfactory.toml.


@dataclass(frozen=True)
class BuildOptions:
    """What one request is built with, beside its package and its target's versions."""

    githash: str | None = None
    ref: str | None = None
    version: str | None = None
    source: str | None = None
    framework: tuple[str, ...] = ()
    arch: tuple[str, ...] = ()
    glibc: str | None = None
    match: str | None = None
    base_image: str | None = None
    toolchain: Literal["conda", "system"] = "conda"
    patch: tuple[str, ...] = ()
    option: dict[str, str] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    config_settings: ConfigSettings = field(default_factory=dict)  # Beside those of the recipe.
    allow_download: tuple[str, ...] = ()  # Likewise.
    revision: int = 0
    debug_info: bool = False
    with_: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    for_model: tuple[Path, ...] = ()
    mode: Literal["pinned", "stable", "nightly"] | None = None
    manifest: Path | None = None
    constraints: tuple[Path, ...] = ()
    label: str = DEFAULT_TEMPLATE
    dirty: bool = False
    exclude: tuple[Mapping[str, tuple[str, ...]], ...] = ()  # Each rule's values, by axis.
    waive: tuple[str, ...] = ()  # The checks that the wheel may fail.
    test_command: str = ""
    test_requires: tuple[str, ...] = ()
    build_constraints: tuple[str, ...] = ()  # A project's limits on build requirements.
    no_editable: bool = False
    packages: tuple[PackageOptions, ...] = ()

    # What was said for this run, and so beats a package's own settings: keys such as "toolchain",
    # and entries such as "env.FAST".
    binding: frozenset[str] = frozenset()
    # Where a relative path in `patch` starts, if not in the current folder.
    patch_folder: Path | None = None
    # Whether `githash`, `ref` and `version` give way to a requirement's own, as in NAME==1.2.
    source_is_default: bool = False
    # Whether `toolchain` holds even in a recipe's image, which has compilers of its own.
    forces_toolchain: bool = False
    # Of torch, jax, cuda and arch, those that a package without a recipe is expected to use.
    # A package may ignore the others.
    must_apply: frozenset[str] = frozenset()

    def binding_entries(self, key: Literal["env", "option"]) -> dict[str, str]:
        """Return the entries of `env` or `option` that beat a package's own."""
        entries: dict[str, str] = getattr(self, key)
        return {name: value for name, value in entries.items() if f"{key}.{name}" in self.binding}

    @property
    def binding_config_settings(self) -> ConfigSettings:
        """The entries of `config_settings` that beat a package's own."""
        settings = self.config_settings.items()
        return {key: value for key, value in settings if f"config_settings.{key}" in self.binding}

    def without_source(self) -> "BuildOptions":
        """Drop what speaks of one package's source, so that the rest can serve another package."""
        return replace(
            self, githash=None, ref=None, version=None, source=None, patch=(), framework=()
        )


@dataclass(frozen=True)
class IndexOptions:
    """Which indexes there are, which is the default, and the keys that sign and are trusted.

    A table's own `sign` and `trust` beat those here.
    """

    to: str | None = None
    sign: str | None = None
    trust: tuple[str, ...] = ()
    indexes: Mapping[str, IndexSettings] = field(default_factory=dict)
    offline: bool = False

    # Where relative paths start. Each value may also be a name or a URI, and so is left as it is.
    project: Path = Path()  # For the tables, and the default index.
    to_folder: Path = Path()
    sign_folder: Path = Path()
    trust_folder: Path = Path()
    # Whether a command that we suggest needs --to in order to reach the same index.
    repeat_to: bool = False
