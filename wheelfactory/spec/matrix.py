"""Turn settings into single requests. Pure: nothing is looked up here."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory.errors import InputError
from wheelfactory.spec import compatibility
from wheelfactory.spec.archs import parse_archs
from wheelfactory.spec.settings import Axes, Origin, Selection, Settings

AXES = tuple(Axes.model_fields)
SOURCE_CHOICES = ("githash", "ref", "version")


@dataclass(frozen=True)
class Request:
    """One cell of a matrix. None leaves the choice to the environment or the recipe."""

    settings: Settings
    package: str  # A recipe, a path, or a requirement as pip takes it.
    python: str | None = None
    cuda: str | None = None
    torch: str | None = None
    jax: str | None = None
    platform: str | None = None
    # What a project's lock adds:
    hashes: tuple[str, ...] = ()  # The sdist must have one of these sha256 values.
    needs: tuple[str, ...] = ()  # Other requests of the plan that it requires when it runs.
    locked: tuple[str, ...] = ()  # The lock's other packages, as constraints.

    @property
    def cell(self) -> tuple[str | None, ...]:
        """Requests of one cell are for one environment, whatever each package uses of it."""
        return self.python, self.cuda, self.torch, self.jax, self.platform

    @property
    def title(self) -> str:
        named = {"py": self.python, "cuda": self.cuda, "torch": self.torch, "jax": self.jax}
        words = [f"{name}{value}" for name, value in named.items() if value]
        return " ".join(filter(None, [self.package, *words, self.platform]))

    def problem(self, frameworks: tuple[str, ...] = ()) -> str | None:
        """Why this cannot be built, as far as that is known without a look-up."""
        if not self.cuda:
            return None
        if self.settings.arch != ("native",):
            for arch in parse_archs(self.settings.arch):
                if problem := compatibility.arch_problem(arch, self.cuda):
                    return problem
        if Version(self.cuda).major < 12 and self.settings.toolchain == "conda":
            return f"conda-forge has no nvcc {self.cuda}; it needs --toolchain system"
        return None


def expand(settings: Settings) -> list[Request]:
    """The product of the lists, less `exclude`, plus `include`."""
    requests = [request for request in _product(settings) if not is_excluded(request)]
    if not settings.is_flag("packages"):
        for extra in settings.include:
            requests += _product(_with_include(settings, extra))
    if not requests and settings.packages:
        raise InputError("every combination is excluded", "See [[exclude]] in wheelfactory.toml.")
    if not requests:
        fix = "Name a package, a git URL or a path, or set `packages` in wheelfactory.toml."
        raise InputError("there is nothing to build", fix)
    return requests


def is_excluded(request: Request) -> bool:
    return any(_matches(rule, request) for rule in request.settings.exclude)


def _with_include(settings: Settings, extra: Selection) -> Settings:
    """An `[[include]]` table beats the top of its file, and flags beat both."""
    given = {key: getattr(extra, key) for key in extra.model_fields_set}
    if given.keys() & SOURCE_CHOICES:
        given = {**dict.fromkeys(SOURCE_CHOICES), **given}
    flags = {key for key in settings.origins if settings.is_flag(key)}
    if flags & {*SOURCE_CHOICES}:
        flags.update(SOURCE_CHOICES)
    return settings.model_copy(update={key: given[key] for key in given.keys() - flags})


def _with_one_source(settings: Settings) -> Settings:
    """--githash beats a `ref` in the file, as it would beat a `githash` there."""
    chosen = [key for key in SOURCE_CHOICES if getattr(settings, key)]
    strongest = max((_strength(settings, key) for key in chosen), default=0)
    winners = [key for key in chosen if _strength(settings, key) == strongest]
    if len(winners) > 1:
        flags = " and ".join(f"--{key}" for key in winners)
        raise InputError(f"{flags} both choose the source", "Give only one.")
    return settings.model_copy(update={key: None for key in chosen if key not in winners})


def _strength(settings: Settings, key: str) -> int:
    return list(Origin).index(settings.origins.get(key, Origin.FILE))


def _product(settings: Settings) -> Iterator[Request]:
    settings = _with_one_source(settings)
    others = (getattr(settings, axis) or (None,) for axis in AXES[1:])
    return (Request(settings, *cell) for cell in itertools.product(settings.packages, *others))


def _matches(rule: Axes, request: Request) -> bool:
    """An exclusion of torch 2.11 covers 2.11.1 too."""
    names = [canonicalize_name(name) for name in rule.packages]
    if names and canonicalize_name(request.package) not in names:
        return False
    for axis in AXES[1:]:
        values = getattr(rule, axis)
        asked = f"{getattr(request, axis)}."
        if values and not any(asked.startswith(f"{value}.") for value in values):
            return False
    return bool(rule.model_fields_set)
