"""Choose the wheels that fit an environment, and pin or install them."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from wheelfactory.api import projects
from wheelfactory.api.building import build, is_project_meant
from wheelfactory.api.keywords import InstallKeywords, PinKeywords, settings_for
from wheelfactory.downstream import conflicts
from wheelfactory.downstream import install as installer
from wheelfactory.downstream.catalog import Catalog
from wheelfactory.downstream.choose import Choice, Chooser, NothingFitsError
from wheelfactory.downstream.environment import Environment, active_python, probed, stated_target
from wheelfactory.downstream.formats import Format, Pins
from wheelfactory.downstream.supply import ProjectPins
from wheelfactory.downstream.wanted import WantedPackage, parse_wanted
from wheelfactory.environments.probe import named_python
from wheelfactory.errors import InputError
from wheelfactory.indexes import open_index
from wheelfactory.progress import OnProgress
from wheelfactory.spec import documents
from wheelfactory.spec.recipe import all_recipes
from wheelfactory.spec.settings import MATRIX_KEYS, Origin, Selection, Settings
from wheelfactory.spec.target import PartialTarget, Target

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PinnedWheel:
    name: str
    version: str  # With its label.
    filename: str
    url: str
    sha256: str | None


@dataclass(frozen=True)
class PinResult:
    text: str  # What to give to pip or uv, in the format that was asked for.
    wheels: tuple[PinnedWheel, ...]
    target: Target  # The environment that they fit.
    notes: tuple[str, ...] = ()  # What the installing machine needs besides `text`.


@dataclass(frozen=True)
class InstallResult:
    wheels: tuple[PinnedWheel, ...]
    python: Path  # The interpreter of the environment.


def pin(
    *names: str,
    format: str | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[PinKeywords],
) -> PinResult:
    """Choose the wheels that fit an environment, and write pins for stock pip or uv.

    :param names: Recipes or distributions, each with extras and a specifier if need be.
    :param format: For names: `pip` (the default), `uv`, `constraints` or `requirements`. For a
        project: `requirements` (the default), `pylock` or `uv`.
    :param keywords: Settings. `requirements`, `extra` and `group` name a project, whose complete
        set is then pinned. `to` is the index. `match` names the environment, which is
        otherwise the active one; `python`, `platform`, `glibc`, `cuda`, `torch`, `jax` and `arch`
        replace what is found there. `githash` and `option` narrow the choice. The matrix in
        wheelfactory.toml has no effect.
    :raises InputError: The input is bad, or leaves CUDA or the framework open.
    :raises NothingFitsError: The index has no such wheel. The error gives the build command.
    :raises PublishError: The index cannot be read.
    """
    settings = _without_matrix(settings, keywords)
    if is_project_meant(settings, bool(names)):
        return _pin_project(names, _format(format or Format.REQUIREMENTS), settings)
    kind = _format(format or Format.PIP)
    if kind is Format.PYLOCK:
        raise InputError("pylock.toml is for a complete set", "Name the project's files with -r.")
    stated = stated_target(settings)
    with ThreadPoolExecutor(1) as pool:  # The probe is another process: read the index meanwhile.
        probing = pool.submit(probed, settings.match or active_python())
        chooser = _chooser(settings)
        wanted = _wanted(names, settings, chooser)
        for project in (name for package in wanted for name in package.projects):
            chooser.catalog.published(project)
    environment = probing.result().overridden(stated)
    log.info("for %s", environment.describe())
    chooser.refuse_guessing(wanted, environment)
    choices = chooser.choose(wanted, environment)
    wheels = _announced(choices)
    leftovers, mispairings = _conflicts(wheels, environment, chooser)
    for problem in [*leftovers, *mispairings]:
        log.warning("%s", problem)
    pins = Pins(chooser.catalog.index, choices, environment)
    return PinResult(pins.text(kind), wheels, environment.target, tuple(pins.advice(kind)))


def install(
    *names: str,
    build_missing: bool = False,
    dry_run: bool = False,
    progress: OnProgress | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[InstallKeywords],
) -> InstallResult:
    """Install the wheels that fit an environment, or a project's complete set.

    The environment's torch or jaxlib is replaced only if a project's files ask for another.

    :param names: Recipes or distributions, each with extras and a specifier if need be.
    :param build_missing: Build what the index lacks into the wheelhouse, and install from there.
    :param dry_run: Choose, but build and install nothing.
    :param progress: Told how such builds advance.
    :param keywords: Settings, as for `pin`. `torch` and `jax` name the framework to bring to an
        environment that has none.
    :raises InputError: The input is bad, or the environment holds leftovers of a split package.
    :raises NothingFitsError: The index has no such wheel.
    :raises BuildError: A missing wheel could not be built.
    :raises CommandError: uv failed.
    """
    settings = _without_matrix(settings, keywords)
    place = settings.match or active_python()
    python = named_python(place)
    stated = stated_target(settings)
    if stated.python or stated.machine or stated.glibc:
        cause = "`install` takes the Python, the platform and glibc from the environment"
        raise InputError(cause, "Name another one with `match`.")
    if is_project_meant(settings, bool(names)):
        pins = projects.pins_for(probed(place), names, settings)
        if build_missing and not dry_run:
            pins = projects.build_missing_wheels(pins, progress)
        return _install_project(pins, python, dry_run)
    environment = probed(place).overridden(PartialTarget(cuda=stated.cuda, archs=stated.archs))
    environment = environment.wanting(stated.frameworks)
    log.info("for %s: %s", python, environment.describe())
    chooser = _chooser(settings)
    wanted = _wanted(names, settings, chooser)
    chooser.refuse_guessing(wanted, environment)
    if build_missing and not dry_run:
        choices = _choose_or_build(chooser, wanted, environment, settings, progress)
    else:
        choices = chooser.choose(wanted, environment)
    wheels = _announced(choices)
    leftovers, mispairings = _conflicts(wheels, environment, chooser)
    if leftovers:
        raise InputError("\n".join(leftovers), "Nothing was installed.")
    if not dry_run:
        installer.install(choices, environment, python, chooser.catalog, settings.torch_index)
    for problem in mispairings:
        log.warning("%s", problem)
    return InstallResult(wheels, python)


def _pin_project(names: Sequence[str], kind: Format, settings: Settings) -> PinResult:
    seen = probed(settings.match or active_python())
    pins = projects.pins_for(seen, names, settings, may_choose_python=not settings.match)
    text = pins.text(kind)
    wheels = _project_wheels(pins)
    assert pins.supplier.chooser
    leftovers, mispairings = _conflicts(wheels, pins.environment, pins.supplier.chooser)
    for problem in [*leftovers, *mispairings]:
        log.warning("%s", problem)
    return PinResult(text, wheels, pins.target, tuple(pins.advice(kind)))


def _install_project(pins: ProjectPins, python: Path, dry_run: bool) -> InstallResult:
    chooser = pins.supplier.chooser
    assert chooser
    pins.require_wheels()
    wheels = _project_wheels(pins)
    leftovers, mispairings = _conflicts(wheels, probed(str(python)), chooser)
    if leftovers:
        raise InputError("\n".join(leftovers), "Nothing was installed.")
    if not dry_run:
        installer.install_project(pins, python, chooser.catalog)
    for problem in mispairings:
        log.warning("%s", problem)
    return InstallResult(wheels, python)


def _project_wheels(pins: ProjectPins) -> tuple[PinnedWheel, ...]:
    _announced([row.choice for row in pins.rows if row.choice])
    return tuple(
        PinnedWheel(row.package.name, row.version, file.filename, file.url, file.sha256)
        for row in pins.rows
        if (file := row.file)
    )


def _without_matrix(settings: Settings | None, keywords: Mapping[str, Any]) -> Settings:
    """The matrix says what to build, and nothing of the environment that installs."""
    settings = settings_for(settings, keywords)
    defaults = Settings()
    from_elsewhere = {
        key: getattr(defaults, key)
        for key in MATRIX_KEYS
        if key in settings.origins and not settings.is_flag(key)
    }
    origins = {k: origin for k, origin in settings.origins.items() if k not in from_elsewhere}
    return settings.model_copy(update={**from_elsewhere, "origins": origins})


def _format(name: str) -> Format:
    try:
        return Format(name.lower())
    except ValueError:
        fix = documents.suggestion(name, [each.value for each in Format])
        raise InputError(f"there is no format {name!r}", fix) from None


def _chooser(settings: Settings) -> Chooser:
    catalog = Catalog(open_index(None, settings.index_options), settings.cache)
    return Chooser(catalog, all_recipes(settings.project))


def _wanted(names: Sequence[str], settings: Settings, chooser: Chooser) -> list[WantedPackage]:
    if not names:
        raise InputError("no package is named", "Give a recipe's or a package's name, or -r FILE.")
    return parse_wanted(
        names, chooser.recipes, settings.githash, settings.option, settings.for_model
    )


def _announced(choices: Sequence[Choice]) -> tuple[PinnedWheel, ...]:
    wheels = []
    for choice in choices:
        file = choice.wheel.file
        log.info("chose %s\n  sha256:%s", file.filename, file.sha256)
        wheels.append(PinnedWheel(file.project, file.version, file.filename, file.url, file.sha256))
    return tuple(wheels)


def _conflicts(
    wheels: Sequence[PinnedWheel], environment: Environment, chooser: Chooser
) -> tuple[list[str], list[str]]:
    names = [wheel.filename for wheel in wheels]
    return conflicts.after_installing(names, environment.distributions, chooser.recipes)


def _choose_or_build(
    chooser: Chooser,
    wanted: Sequence[WantedPackage],
    environment: Environment,
    settings: Settings,
    progress: OnProgress | None,
) -> list[Choice]:
    """Build once for each package that has no wheel."""
    built = []
    while True:
        try:
            return chooser.choose(wanted, environment)
        except NothingFitsError as error:
            if not error.build or not error.wanted or error.wanted in built:
                raise
            build_with(error.build, settings, progress)
            chooser.catalog.add_wheelhouse(settings.out, error.wanted.projects)
            built.append(error.wanted)


def build_with(
    keywords: Mapping[str, Any], settings: Settings, progress: OnProgress | None
) -> None:
    """Build what `keywords` say. Of `settings` only the machine's count, and not the matrix."""
    selection = documents.validate(Selection, keywords, "the environment")
    origins = {**settings.origins, **dict.fromkeys(keywords, Origin.FLAG)}
    changes = {**dict(selection), "requirements": (), "origins": origins}
    projects.raise_failures(build(progress=progress, settings=settings.model_copy(update=changes)))
