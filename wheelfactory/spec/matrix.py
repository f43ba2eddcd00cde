"""Turn settings into single requests. Pure: nothing is looked up here."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory.errors import InputError
from wheelfactory.spec import compatibility
from wheelfactory.spec.archs import parse_archs
from wheelfactory.spec.settings import Axes, Settings

AXES = tuple(Axes.model_fields)
SOURCE_CHOICES = ("githash", "ref", "version")


@dataclass(frozen=True)
class Request:
    """One cell of a matrix. None leaves the choice to the environment or the recipe."""

    settings: Settings
    package: str
    python: str | None = None
    cuda: str | None = None
    torch: str | None = None
    jax: str | None = None
    platform: str | None = None

    @property
    def title(self) -> str:
        named = {"py": self.python, "cuda": self.cuda, "torch": self.torch, "jax": self.jax}
        words = [f"{name}{value}" for name, value in named.items() if value]
        return " ".join(filter(None, [self.package, *words, self.platform]))

    def problem(self, frameworks: tuple[str, ...]) -> str | None:
        """Why this cannot be built, as far as that is known from data."""
        settings, problems = self.settings, []
        if self.python and not (settings.match or settings.base_image):
            problems += [
                compatibility.framework_problem(name, version, self.python, self.cuda)
                for name, version in (("torch", self.torch), ("jax", self.jax))
                if version and name in frameworks
            ]
        if self.cuda and settings.arch != ("native",):
            problems += [
                compatibility.arch_problem(a, self.cuda) for a in parse_archs(settings.arch)
            ]
        if self.cuda and Version(self.cuda).major < 12 and settings.toolchain == "conda":
            problems.append(f"conda-forge has no nvcc {self.cuda}; it needs --toolchain system")
        return next(filter(None, problems), None)


def expand(settings: Settings) -> list[Request]:
    """The product of the lists, less `exclude`, plus `include`."""
    requests = [
        request
        for request in _product(settings)
        if not any(_matches(rule, request) for rule in settings.exclude)
    ]
    if settings.origins.get("packages") != "command line":
        for extra in settings.include:
            given = {key: getattr(extra, key) for key in extra.model_fields_set}
            if given.keys() & SOURCE_CHOICES:
                given = {**dict.fromkeys(SOURCE_CHOICES), **given}
            flags = {key for key, origin in settings.origins.items() if origin == "command line"}
            given = {key: value for key, value in given.items() if key not in flags}
            requests += _product(settings.model_copy(update=given))
    if not requests and settings.packages:
        raise InputError("every combination is excluded", "See [[exclude]] in wheelfactory.toml.")
    if not requests:
        fix = "Name a recipe, a git URL or a path, or set `packages` in wheelfactory.toml."
        raise InputError("there is nothing to build", fix)
    return requests


def _product(settings: Settings) -> Iterator[Request]:
    if len(chosen := [f"--{key}" for key in SOURCE_CHOICES if getattr(settings, key)]) > 1:
        raise InputError(f"{' and '.join(chosen)} both choose the source", "Give only one.")
    others = (getattr(settings, axis) or (None,) for axis in AXES[1:])
    return (Request(settings, *cell) for cell in itertools.product(settings.packages, *others))


def _matches(rule: Axes, request: Request) -> bool:
    """An exclusion of torch 2.11 covers 2.11.1 too."""
    names = [canonicalize_name(name) for name in rule.packages]
    if names and canonicalize_name(request.package) not in names:
        return False
    return bool(rule.model_fields_set) and all(
        any(f"{getattr(request, axis)}.".startswith(f"{value}.") for value in values)
        for axis in AXES[1:]
        if (values := getattr(rule, axis))
    )
