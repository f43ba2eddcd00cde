"""The keyword arguments of the library: the keys of wheelfactory.toml, with underscores.

The types name the keys that each function uses. At run time, every function accepts every key.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

from wheelfactory.errors import InputError
from wheelfactory.spec import documents
from wheelfactory.spec.settings import Origin, Settings, check_keys, load_settings

if TYPE_CHECKING:
    from wheelfactory.resolve.project import ProjectFiles

log = logging.getLogger(__name__)

PROJECT_PARTS = (
    *("extra", "all_extras", "group", "no_group", "no_default_groups", "member"),
    "no_editable",
)
"""The settings that choose parts of a project."""

# None, like an empty list, means that the keyword was not given.
Text = str | None
Switch = bool | None
Words = str | Sequence[str] | None  # One word, "a,b" or a list.
Archs = str | int | Sequence[str | int] | None
Location = str | Path | None
Locations = str | Path | Sequence[str | Path] | None
Pairs = Mapping[str, str | int | bool | Sequence[str | int]] | Words  # Or "NAME=VALUE" words.
Tables = Sequence[Mapping[str, object]] | None


class CommonKeywords(TypedDict, total=False):
    config: Location  # The settings file, in place of the nearest wheelfactory.toml.
    cache_dir: Location
    offline: Switch


class CacheKeywords(CommonKeywords, total=False):
    cache_size: str | int | None
    cache_remote: Location


class SandboxKeywords(CommonKeywords, total=False):
    """How a package's code is run."""

    builder: Text
    sandbox: Switch
    torch_index: Text


class MachineKeywords(CacheKeywords, SandboxKeywords, total=False):
    """What a build may use of this machine."""

    jobs: int | None
    memory: str | int | None
    allow_download: Words  # URL prefixes.
    plain: Switch
    out: Location


class ClusterKeywords(TypedDict, total=False):
    ray: Text
    ray_wait: int | None


class IndexKeywords(CommonKeywords, total=False):
    to: Location
    indexes: Mapping[str, Mapping[str, object]] | None
    trust: Locations


class VersionKeywords(TypedDict, total=False):
    cuda: Words
    torch: Words
    jax: Words
    arch: Archs


class TargetKeywords(VersionKeywords, total=False):
    python: Words
    platform: Words
    glibc: Text
    match: Location


class ProjectKeywords(TypedDict, total=False):
    requirements: Locations
    extra: Words
    all_extras: Switch
    group: Words
    no_group: Words
    no_default_groups: Switch
    member: Text  # The flag --package.
    no_editable: Switch


class OptionKeywords(TypedDict, total=False):
    """What a wheel is built with, and so is also chosen by."""

    option: Pairs
    for_model: Locations
    env: Pairs
    config_settings: Mapping[str, str | Sequence[str]] | Words  # Or "KEY=VALUE" words.
    with_: Words
    conda: Words
    package: Mapping[str, Mapping[str, object]] | None  # The `[package.NAME]` tables.


class ManifestKeywords(TypedDict, total=False):
    mode: Text
    manifest: Location
    constraints: Locations


class LabelKeywords(TypedDict, total=False):
    label: Text
    revision: int | None


class InputKeywords(OptionKeywords, ManifestKeywords, LabelKeywords, total=False):
    """What goes into a build, besides its source and its target."""

    debug_info: Switch
    base_image: Text
    toolchain: Text


class SourceKeywords(TypedDict, total=False):
    githash: Text
    ref: Text
    version: Text
    source: Location
    patch: Locations
    dirty: Switch


class MatrixKeywords(TargetKeywords, total=False):
    framework: Words
    include: Tables
    exclude: Tables
    no_matrix: Switch  # Ignore the matrix in wheelfactory.toml and in the variables.


# Each type from here on belongs to one or two functions.


class PlanKeywords(
    SourceKeywords,
    MatrixKeywords,
    InputKeywords,
    ProjectKeywords,
    IndexKeywords,
    MachineKeywords,
    total=False,
):
    skip_locked: Switch


class BuildKeywords(PlanKeywords, ClusterKeywords):
    pass


class GithubKeywords(PlanKeywords, total=False):
    runner: Tables


class PublishKeywords(IndexKeywords, SandboxKeywords, total=False):
    sign: Location


class CopyKeywords(IndexKeywords, SandboxKeywords, MatrixKeywords, ProjectKeywords, OptionKeywords):
    pass


class ChoiceKeywords(IndexKeywords, SandboxKeywords, ProjectKeywords, OptionKeywords, total=False):
    """Which wheels `pin` and `install` choose from."""

    githash: Text
    out: Location


class PinKeywords(ChoiceKeywords, TargetKeywords):
    pass


class LockKeywords(
    IndexKeywords, SandboxKeywords, ProjectKeywords, MatrixKeywords, InputKeywords, total=False
):
    out: Location


class InstallKeywords(
    ChoiceKeywords, VersionKeywords, ManifestKeywords, MachineKeywords, ClusterKeywords, total=False
):
    match: Location
    label: Text


class WheelKeywords(SandboxKeywords, total=False):
    """What one wheel is for, and how to test it. These are not read from wheelfactory.toml."""

    python: Text
    cuda: Text
    torch: Text
    jax: Text
    glibc: Text
    arch: Archs
    match: Location
    imports: Words
    with_: Words
    find_links: Locations
    smoke_test: Location


class VerifyKeywords(WheelKeywords, IndexKeywords):
    pass


class VerifyIndexKeywords(IndexKeywords, SandboxKeywords, total=False):
    sign: Location
    match: Location


class AdoptKeywords(WheelKeywords, LabelKeywords, total=False):
    out: Location


class RebuildKeywords(MachineKeywords, total=False):
    source: Location


class PruneKeywords(IndexKeywords, total=False):
    requirements: Locations
    constraints: Locations
    manifest: Location


class DoctorKeywords(IndexKeywords, MachineKeywords, total=False):
    toolchain: Text
    base_image: Text
    cuda: Words


class CheckKeywords(MatrixKeywords, InputKeywords, MachineKeywords):
    pass


class DraftKeywords(SandboxKeywords, total=False):
    ref: Text
    out: Location


class BumpKeywords(MatrixKeywords, InputKeywords, IndexKeywords, MachineKeywords):
    pass


class InitKeywords(VersionKeywords, total=False):
    requirements: Locations
    extra: Words
    group: Words
    python: Words
    base_image: Text
    mode: Text
    sign: Location


class ImageKeywords(
    VersionKeywords, ProjectKeywords, InputKeywords, MachineKeywords, ClusterKeywords, total=False
):
    """A key that the `[image]` table has replaces it there. The others are settings."""

    python: Words
    platform: Words
    device: Words
    index: Location
    trust: Locations
    build_missing: Switch
    vendor: Switch
    compilers: Switch
    system_packages: Words
    user: Text
    imports: Words
    context: Location
    dir: Location
    network: Text
    tag: Text


def given_values(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords that have a value. Paths become text, since keys such as `to` take URLs too."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [plain(each) for each in value]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return {key: plain(value) for key, value in keywords.items() if value not in (None, (), [])}


def settings_for(settings: Settings | None, keywords: Mapping[str, Any]) -> Settings:
    """Apply `keywords`, as flags, to `settings` or else to those that a command would load."""
    check_keys(keywords.keys() - {"config"})
    given = given_values(keywords)
    if not given.get("to"):  # An empty text, as from an unset variable, names no index.
        given.pop("to", None)
    config = given.pop("config", None)
    if settings is None:
        settings = load_settings(given, Path(config) if config else None)
        _log_origins(settings)
        return settings
    if config:
        cause = "`config` names a file to load, and `settings` are loaded already"
        raise InputError(cause, "Give the file to `load_settings`, or leave `settings` out.")
    return _with_flags(settings, given) if given else settings


def project_files(settings: Settings) -> "ProjectFiles":
    from wheelfactory.resolve.project import ProjectFiles  # Only a project needs the resolver.

    return ProjectFiles(
        settings.requirements,
        settings.extra,
        settings.group,
        settings.no_group,
        settings.all_extras,
        settings.no_default_groups,
        settings.member,
    )


def flag_of(key: str) -> str:
    return "--package" if key == "member" else f"--{key.rstrip('_').replace('_', '-')}"


def _with_flags(settings: Settings, flags: dict[str, Any]) -> Settings:
    no_matrix = flags.pop("no_matrix", False)
    stated = documents.validate(Settings, flags, Origin.FLAG)
    settings = settings.with_layer(stated, flags, Origin.FLAG)
    return settings.without_matrix() if no_matrix else settings


def _log_origins(settings: Settings) -> None:
    if log.isEnabledFor(logging.DEBUG):
        for line in settings.describe():
            log.debug("setting: %s", line)
    elif brief := settings.describe_briefly():
        log.info("settings: %s (-v shows them)", brief)
