"""Settings: flags beat `WHEELFACTORY_*` variables, which beat wheelfactory.toml."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Literal

from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wheelfactory import urls
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError, shorten
from wheelfactory.spec import documents
from wheelfactory.spec.builds.addresses import parse_prefix
from wheelfactory.spec.builds.provenance import CHECKS, ConfigSettings
from wheelfactory.spec.documents import Model, Words, parsed_by
from wheelfactory.spec.image import ImageSettings
from wheelfactory.spec.index import IndexSettings
from wheelfactory.spec.manifest import split_patch
from wheelfactory.spec.matrix import SOURCE_CHOICES, Matrix
from wheelfactory.spec.options import (
    DEFAULT_CACHE_SIZE,
    DEFAULT_WHEELHOUSE,
    BuildOptions,
    IndexOptions,
    PackageOptions,
    RunOptions,
)
from wheelfactory.spec.recipes.recipe import Requirements
from wheelfactory.spec.runner import Runner
from wheelfactory.spec.targets.archs import parse_archs
from wheelfactory.spec.targets.label import DEFAULT_TEMPLATE, parse_template
from wheelfactory.spec.targets.target import (
    parse_cuda,
    parse_glibc,
    parse_machine,
    parse_python,
    parse_version,
)

FILE_NAME = "wheelfactory.toml"
PATH_KEYS = ("out", "cache_dir", "manifest", "constraints", "requirements", "for_model")
# Each layer adds its entries to those of the weaker ones.
TABLE_KEYS = ("option", "env", "config_settings")


class Origin(StrEnum):
    """Where a setting came from. Each beats those above it."""

    FILE = FILE_NAME
    VARIABLE = "the environment"
    FLAG = "command line"  # Or a keyword argument of the library.


def parse_size(value: Any) -> int:
    """Bytes, from `32G`, `32 GiB` or `1.5gb`. Every unit is a power of 1024."""
    if isinstance(value, int) and value >= 2**20:
        return value
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt])(?:i?b|i)?", str(value).strip().lower())
    if not match or not float(match[1]):
        raise InputError(f"{value!r} is not a size", "Write it with a unit, like 512M or 32G.")
    return int(float(match[1]) * 1024 ** ("kmgt".index(match[2]) + 1))


def _each(parse: Callable[[str], str]) -> AfterValidator:
    return AfterValidator(lambda words: tuple(dict.fromkeys(map(parse, words))))


def _archs(words: tuple[str, ...]) -> tuple[str, ...]:
    return words if words == ("native",) else tuple(map(str, parse_archs(words)))


def _pairs(value: Any) -> Any:
    """Read a table, or the `K=V` words of flags."""
    if isinstance(value, Mapping):
        return {key: _text(each) for key, each in value.items()}
    words = value.split() if isinstance(value, str) else value
    if not isinstance(words, list | tuple):
        return value
    pairs: dict[str, str] = {}
    for word in map(str, words):
        if not re.match(r"[\w-]+=", word):
            # What follows the name may be a secret.
            shown = re.sub(r"(?s)([^\w-]).+", r"\1...", word)
            raise InputError(f"{shown!r} has no name and value", "Write it like NAME=VALUE.")
        name, _, text = word.partition("=")
        if pairs.setdefault(name, text) != text:
            fix = "Give it once. An option that takes several is written NAME=A,B."
            raise InputError(f"{name} is given two different values", fix)
    return pairs


def _config_settings(value: Any) -> Any:
    """Read a table, or the `KEY=VALUE` words of flags. As for pip, a repeated key gives a list."""
    words = shlex.split(value) if isinstance(value, str) else value
    if not isinstance(words, list | tuple):
        return value
    values: dict[str, list[str]] = {}
    for word in map(str, words):
        key, has_value, text = word.partition("=")
        if not key or not has_value:
            raise InputError("a config setting has no key and value", "Write it like KEY=VALUE.")
        values.setdefault(key, []).append(text)
    return {key: texts[0] if len(texts) == 1 else texts for key, texts in values.items()}


def _text(value: Any) -> Any:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else value


def _split_packages(value: Any) -> Any:
    """Split at commas: `a,b` is two packages, but `a>=1,<2` and `a[x,y]` are one each."""
    if not isinstance(value, str):
        return value
    words = re.split(r",(?!\s*[<>=!~]|[^\[]*\])", urls.take_userinfo(value))
    return [word.strip() for word in words if word.strip()]


def _split_urls(value: Any) -> Any:
    """Split where a URL follows a comma or a space. Any other comma is part of a path."""
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple):
        return value
    return [url for text in texts for url in re.split(r"[,\s]+(?=https?://)", str(text).strip())]


def _check_name(word: str) -> str:
    name = canonicalize_name(word)
    if name not in CHECKS:
        raise InputError(f"there is no check {word!r} to waive", documents.suggestion(name, CHECKS))
    return name


def _by_normalised_name(tables: dict[str, "PackageTable"]) -> dict[str, "PackageTable"]:
    found: dict[str, PackageTable] = {}
    for word, table in tables.items():
        if not re.fullmatch(r"\w[\w.-]*", word):
            fix = "Give the name alone, with no version or extra."
            raise InputError(f"[package.{shorten(word)!r}] names no package", fix)
        name = canonicalize_name(word)
        if name in found:
            raise InputError(f"there are two tables for the package {name}", "Merge them.")
        found[name] = table
    return found


Url = Annotated[str, AfterValidator(urls.take_login)]
Packages = Annotated[tuple[str, ...], BeforeValidator(_split_packages), _each(urls.take_login)]
Size = Annotated[int, BeforeValidator(parse_size)]
Pairs = Annotated[dict[str, str], BeforeValidator(_pairs)]
Lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)
Paths = Annotated[tuple[Path, ...], OneOrMore]
Texts = Annotated[tuple[str, ...], OneOrMore]  # Unlike Words, never split at a comma.
BackendSettings = Annotated[ConfigSettings, BeforeValidator(_config_settings)]
Prefixes = Annotated[
    tuple[Annotated[str, parsed_by(parse_prefix)], ...],
    BeforeValidator(_split_urls),
]


class Axes(Model):
    """The lists that span a matrix. An `[[exclude]]` table matches on them."""

    packages: Packages = ()
    python: Annotated[Words, _each(parse_python)] = ()
    cuda: Annotated[Words, _each(parse_cuda)] = ()
    torch: Annotated[Words, _each(parse_version)] = ()
    jax: Annotated[Words, _each(parse_version)] = ()
    platform: Annotated[Words, _each(parse_machine)] = ()


class Selection(Axes):
    """What to build. An `[[include]]` table adds one more, over the top-level values."""

    githash: str | None = None
    ref: str | None = None
    version: Annotated[str, AfterValidator(parse_version)] | None = None
    source: Url | None = None
    framework: Annotated[Words, _each(str.lower)] = ()
    arch: Annotated[Words, AfterValidator(_archs)] = ()
    glibc: Annotated[str, AfterValidator(parse_glibc)] | None = None
    match: str | None = None
    base_image: str | None = None
    toolchain: Annotated[Literal["conda", "system"], Lower] = "conda"
    patch: Annotated[Words, _each(urls.take_login)] = ()
    option: Pairs = {}
    env: Pairs = {}  # Planning refuses a secret here. Other commands must still open the file.
    config_settings: BackendSettings = {}
    revision: int = Field(default=0, ge=0)
    debug_info: bool = False
    with_: Annotated[Texts, _each(urls.take_login)] = Field(
        default=(), alias="with"
    )  # More build requirements.
    conda: Texts = ()  # More conda-forge packages.
    for_model: Paths = ()


class PackageTable(Model):
    """`[package.NAME]`: settings for that package alone."""

    env: Pairs = {}
    with_: Annotated[Texts, _each(urls.take_login)] = Field(default=(), alias="with")
    conda: Texts = ()
    option: Pairs = {}
    patch: Annotated[Words, _each(urls.take_login)] = ()
    toolchain: Annotated[Literal["conda", "system"] | None, Lower] = None
    config_settings: BackendSettings = {}
    allow_download: Prefixes = ()
    waive: Annotated[Words, _each(_check_name)] = ()
    test_command: Annotated[str, AfterValidator(str.strip)] = ""
    test_requires: Requirements = ()
    build: bool | None = None

    @model_validator(mode="after")
    def _nothing_is_dropped(self) -> "PackageTable":
        others = sorted(map(_spelled, self.model_fields_set - {"build"}))
        if self.build is False and others:
            raise ValueError(
                f"With `build = false` the installer builds the package, so `{others[0]}` cannot "
                "apply. Remove one of the two"
            )
        return self

    def options(self, name: str, project: Path) -> PackageOptions:
        """Return the table as plain values. `project` is where its patch files are."""
        patches = []
        for spec in self.patch:
            path = project / Path(spec.replace("\\", "/")).expanduser()
            is_ref = not os.path.isfile(path) and split_patch(spec)
            patches.append(spec if is_ref else str(path))
        return PackageOptions(name, **{**dict(self), "patch": tuple(patches)})


class Settings(Selection):
    format: Literal[1] = 1
    exclude: tuple[Axes, ...] = ()
    include: tuple[Selection, ...] = ()
    mode: Annotated[Literal["pinned", "stable", "nightly"] | None, Lower] = None
    manifest: Path | None = None
    constraints: Paths = ()
    label: Annotated[str, AfterValidator(parse_template)] = DEFAULT_TEMPLATE
    requirements: Paths = ()  # A project's requirements files, pyproject.toml or lock.
    extra: Words = ()
    all_extras: bool = False
    group: Words = ()
    no_group: Words = ()
    no_default_groups: bool = False
    member: str | None = None  # Of a uv workspace. Its flag is --package, as for uv.
    no_editable: bool = False
    skip_locked: bool = False  # Count the wheels that uv.lock takes as published.
    package: Annotated[dict[str, PackageTable], AfterValidator(_by_normalised_name)] = {}
    allow_download: Prefixes = ()
    dirty: bool = False
    plain: bool = False  # Turn every speed-up off.
    builder: Annotated[Literal["auto", "podman", "docker", "local"], Lower] = "auto"
    sandbox: bool = True
    torch_index: Url | None = None
    jobs: int | None = Field(default=None, ge=1)
    memory: Size | None = None
    ray: str | None = None
    ray_wait: int = Field(default=0, ge=0)
    out: Path = DEFAULT_WHEELHOUSE
    cache_dir: Path | None = None
    cache_size: Size = DEFAULT_CACHE_SIZE
    cache_remote: Url | None = None
    offline: bool = False
    to: Url | None = None
    sign: str | None = None  # A PEM file, or a KMS key's URI.
    trust: Texts = ()  # Public keys.
    indexes: dict[str, IndexSettings] = {}
    image: ImageSettings | None = None
    runner: tuple[Runner, ...] = ()
    project: Path = Path()  # The folder of wheelfactory.toml, else the current one.
    origins: dict[str, Origin] = {}
    entry_origins: dict[str, Origin] = {}  # Those of the entries of tables, such as "env.FAST".

    def is_flag(self, key: str) -> bool:
        return self.origins.get(key) == Origin.FLAG

    def is_from_file(self, key: str) -> bool:
        return self.origins.get(key) == Origin.FILE

    def is_for_this_run(self, key: str) -> bool:
        """Whether a flag or a variable set it."""
        return self.origins.get(key) in (Origin.FLAG, Origin.VARIABLE)

    @property
    def cache(self) -> Cache:
        return Cache.at(self.cache_dir, self.offline)

    @property
    def run_options(self) -> RunOptions:
        """How this machine builds and verifies wheels."""
        names = [name for table in self.indexes.values() for name in (table.sign, table.key_file)]
        private_keys = tuple(
            folder / os.path.expanduser(name)
            for name in filter(None, [self.sign, *names])
            for folder in (self.project, Path.cwd())
        )
        return RunOptions(
            **self._fields_of(RunOptions), cache=self.cache, private_keys=private_keys
        )

    @property
    def build_options(self) -> BuildOptions:
        """What a package is built with, unless an `[[include]]` table says otherwise."""
        values = self._fields_of(BuildOptions)
        values["exclude"] = tuple(rule.model_dump(exclude_unset=True) for rule in self.exclude)
        values["packages"] = tuple(t.options(n, self.project) for n, t in self.package.items())
        # --githash beats a `ref` in the file, as it would beat a `githash` there.
        chosen = [key for key in SOURCE_CHOICES if values[key]]
        strongest = max(map(self._strength, chosen), default=0)
        for key in chosen:
            if self._strength(key) < strongest:
                values[key] = None
        return BuildOptions(
            **values,
            patch_folder=None if self.is_flag("patch") else self.project,
            source_is_default=any(self.is_from_file(key) for key in chosen if values[key]),
            forces_toolchain="toolchain" in self.origins,
            must_apply=frozenset(filter(self.is_flag, ("torch", "jax", "cuda", "arch"))),
            binding=self._binding(),
        )

    def _binding(self) -> frozenset[str]:
        """Name what beats a `[package.NAME]` table: all but the top of the file."""
        entries = [f"{key}.{name}" for key in TABLE_KEYS for name in getattr(self, key)]
        binding = {each for each in entries if self.entry_origins.get(each) != Origin.FILE}
        binding.update(map(_spelled, filter(self.is_for_this_run, ("toolchain", "with_", "conda"))))
        return frozenset(binding)

    def with_layer(self, layer: "Settings", keys: Iterable[str], origin: Origin) -> "Settings":
        """Return a copy in which these keys of a stronger layer apply."""
        values: dict[str, Any] = {}
        origins, entry_origins = dict(self.origins), dict(self.entry_origins)
        for key in keys:
            value = getattr(layer, key)
            if key in TABLE_KEYS:
                entry_origins |= {f"{key}.{name}": origin for name in value}
                value = {**getattr(self, key), **value}
            if key == "allow_download":  # An error's advice is to add a prefix.
                value = tuple(dict.fromkeys((*self.allow_download, *value)))
            if origin == Origin.FILE and key in PATH_KEYS:
                value = _beside(self.project, value)
            values[key] = value
            origins[key] = origin
        values |= {"origins": origins, "entry_origins": entry_origins}
        return self.model_copy(update=values)

    def without_matrix(self, for_project: bool = True) -> "Settings":
        """Return a copy without the matrix of the file and the variables. Flags stay.

        If `for_project`, and these settings name one, the inputs of its builds stay too, since
        they name its wheels.
        """
        has_names = self.is_flag("packages")
        is_project = self.requirements and (self.is_flag("requirements") or not has_names)
        dropped = MATRIX_KEYS - PROJECT_INPUTS if for_project and is_project else MATRIX_KEYS

        values: dict[str, Any] = {}
        origins = dict(self.origins)
        for key in dropped & self.origins.keys():
            if not self.is_flag(key):
                values[key] = Settings.model_fields[key].default
                del origins[key]
            elif key in TABLE_KEYS:
                values[key] = {
                    name: value
                    for name, value in getattr(self, key).items()
                    if self.entry_origins.get(f"{key}.{name}", Origin.FLAG) == Origin.FLAG
                }
        return self.model_copy(update={**values, "origins": origins})

    @property
    def index_options(self) -> IndexOptions:
        """The indexes, and the keys that sign and are trusted."""
        # A flag or a variable beats an index's table, which beats the top of the file.
        overridden = {
            key: IndexSettings.model_fields[key].default
            for key in ("sign", "trust")
            if getattr(self, key) and not self.is_from_file(key)
        }
        values = self._fields_of(IndexOptions)
        values["indexes"] = {
            name: table.model_copy(update=overridden) for name, table in self.indexes.items()
        }
        return IndexOptions(
            **values,
            to_folder=self._folder_of("to"),
            sign_folder=self._folder_of("sign"),
            trust_folder=self._folder_of("trust"),
            repeat_to=self.is_flag("to"),
        )

    @property
    def matrix(self) -> Matrix:
        """What to build. Packages that are named as flags replace the `[[include]]` tables."""
        tables = () if self.is_flag("packages") else self.include
        include = tuple(map(self._matrix_of, tables))
        axes = {axis: getattr(self, axis) for axis in Axes.model_fields}
        return Matrix(self.build_options, **axes, include=include)

    def _matrix_of(self, table: Selection) -> Matrix:
        """Apply an `[[include]]` table, which beats the rest of its file. Flags beat both."""
        given = {key: getattr(table, key) for key in table.model_fields_set}
        if given.keys() & SOURCE_CHOICES:
            given = {**dict.fromkeys(SOURCE_CHOICES), **given}
        flags = set(filter(self.is_flag, self.origins))
        if flags & {*SOURCE_CHOICES}:
            flags.update(SOURCE_CHOICES)
        changes = {key: given[key] for key in given.keys() - flags}
        matrix = self.model_copy(update={**changes, "include": ()}).matrix

        stated = {f"{key}.{name}" for key in TABLE_KEYS for name in changes.get(key, ())}
        binding = matrix.options.binding | stated | (changes.keys() & {"toolchain"})
        return replace(matrix, options=replace(matrix.options, binding=binding))

    def _fields_of(self, options: type) -> dict[str, Any]:
        """Return the settings that a dataclass has fields of the same name for."""
        names = [each.name for each in fields(options) if each.name in Settings.model_fields]
        return {name: getattr(self, name) for name in names}

    def _strength(self, key: str) -> int:
        return list(Origin).index(self.origins.get(key, Origin.FILE))

    def _folder_of(self, key: str) -> Path:
        """Where a relative path starts: beside wheelfactory.toml if it is in there, else here."""
        return self.project if self.is_from_file(key) else Path.cwd()

    def describe(self) -> list[str]:
        """A line for each value that is not a default, with where it came from."""
        return [
            f"{_spelled(key)} = {self._shown(key)}  ({self._place(key)})" for key in self.origins
        ]

    def describe_briefly(self) -> str:
        """The keys that were set, by origin, on one line. The user has just typed the flags."""
        by_origin: dict[str, list[str]] = {}
        for key in self.origins:
            if not self.is_flag(key):
                by_origin.setdefault(self._place(key), []).append(_spelled(key))
        return "; ".join(f"{_first_few(keys)} from {origin}" for origin, keys in by_origin.items())

    def _place(self, key: str) -> str:
        origin = self.origins[key]
        return _variable(key) if origin == Origin.VARIABLE else origin

    def _shown(self, key: str) -> str:
        value = getattr(self, key)
        if key == "image":
            return "a table"
        if key in ("exclude", "include", "runner"):
            return f"{len(value)} rules"
        if key in ("sign", "trust") and "-----BEGIN" in str(value):
            return "(a key)"  # CI passes the key itself in a variable.
        if key == "option":
            return " ".join(f"{name}={each}" for name, each in value.items())
        # Of a table such as `env`, only the names: values stay out of logs.
        return ", ".join(map(str, value)) if isinstance(value, tuple | dict) else str(value)


def _spelled(key: str) -> str:
    """Spell a field's name as files and flags do: `with_` is `with`."""
    return key.rstrip("_").replace("_", "-")


def _variable(key: str) -> str:
    return f"WHEELFACTORY_{key.upper().rstrip('_')}"


def _first_few(keys: list[str]) -> str:
    if len(keys) <= 5:
        return ", ".join(keys)
    return f"{', '.join(keys[:4])} and {len(keys) - 4} more"


_NOT_KEYS = ("format", "project", "origins", "entry_origins")
KEYS = tuple(key for key in Settings.model_fields if key not in _NOT_KEYS)
MATRIX_KEYS = {*Selection.model_fields, "include", "exclude"}
PROJECT_INPUTS = {
    *("arch", "env", "option", "for_model", "with_", "conda", "toolchain", "debug_info"),
    *("revision", "config_settings"),
}


def find_file(start: Path) -> Path | None:
    """The nearest wheelfactory.toml, in `start` or above it."""
    paths = (folder / FILE_NAME for folder in (start, *start.parents))
    return next((path for path in paths if path.is_file()), None)


def check_keys(keys: Iterable[str]) -> None:
    """Refuse a name that is neither a setting nor `no_matrix`."""
    known = {*KEYS, "no_matrix"}
    for key in keys:
        if key not in known:
            raise InputError(f"there is no setting {key!r}", documents.suggestion(key, known))


def load_settings(flags: Mapping[str, Any] | None = None, path: Path | None = None) -> Settings:
    """Load `path`, or the nearest wheelfactory.toml, then the variables, then `flags`.

    :param flags: Values by their keys, with underscores. None means that one was not given.
    :raises InputError: A key is unknown, or a value cannot be used.
    """
    check_keys(flags or ())
    path = path or find_file(Path.cwd())
    project = path.resolve().parent if path else Path.cwd()
    given = {key: value for key, value in (flags or {}).items() if value not in (None, [])}

    layers: list[tuple[Origin, Settings]] = []
    if path:
        layers.append((Origin.FILE, documents.validate(Settings, documents.read_toml(path), path)))
    for key in KEYS:
        if value := os.environ.get(_variable(key)):
            layer = documents.validate(Settings, {key: value}, _variable(key))
            layers.append((Origin.VARIABLE, layer))
    from_flags = {key: given[key] for key in KEYS if key in given}
    layers.append((Origin.FLAG, documents.validate(Settings, from_flags, Origin.FLAG)))

    settings = Settings().model_copy(update={"project": project})
    for origin, layer in layers:
        keys = [key for key in KEYS if key in layer.model_fields_set]
        settings = settings.with_layer(layer, keys, origin)
    return settings.without_matrix() if given.get("no_matrix") else settings


def _beside(project: Path, value: Path | tuple[Path, ...]) -> Path | tuple[Path, ...]:
    if isinstance(value, tuple):
        return tuple(project / each.expanduser() for each in value)
    return project / value.expanduser()
