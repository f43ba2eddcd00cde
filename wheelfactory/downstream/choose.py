"""Choose, for each package asked for, the best wheel that fits; or say what is missing."""

import functools
import heapq
import itertools
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from packaging.version import Version

from wheelfactory.downstream import conflicts
from wheelfactory.downstream.catalog import Candidate, Catalog
from wheelfactory.downstream.environment import Environment
from wheelfactory.downstream.fit import depends_on_unknown_kernels, fits, later_allowed, misfits
from wheelfactory.downstream.wanted import WantedPackage
from wheelfactory.environments.packages import framework_requirement
from wheelfactory.errors import InputError, WheelfactoryError
from wheelfactory.indexes import ranking
from wheelfactory.spec.recipe import Recipe
from wheelfactory.spec.target import Framework

NEAREST = 5
DEFAULT_GLIBC = Version("2.28")  # What a build aims at, unless it is told otherwise.


@dataclass(frozen=True)
class Choice:
    wheel: Candidate
    extras: tuple[str, ...] = ()
    brings: tuple[Framework, ...] = ()  # The frameworks that are not there yet.

    @property
    def companions(self) -> list[str]:
        """The extras, as a requirement of their own beside the pin."""
        return [f"{self.wheel.name}[{','.join(self.extras)}]"] if self.extras else []

    def framework_pins(self, environment: Environment) -> list[str]:
        """The very builds that the wheel was verified with, where the constraints allow them."""
        if not self.wheel.target:
            return []
        return [
            framework_requirement(each, self.wheel.cuda)
            for each in self.brings
            if environment.allowed(each).contains(each.version)
        ]

    @property
    def torch_backend(self) -> str | None:
        """Such as `cu128`, if the wheel brings a torch that only PyTorch's own index has."""
        return next((each.variant for each in self.brings if each.variant), None)


class NothingFitsError(WheelfactoryError):
    """The index has no wheel for this environment.

    `build` holds the keywords for `api.build` that would make one, if that is known.
    `to` names the index, if a build would publish elsewhere without it.
    """

    def __init__(
        self,
        cause: str,
        wanted: WantedPackage | None,
        build: Mapping[str, Any] | None,
        to: str | None = None,
    ) -> None:
        fix = "Check the name, or build and publish it."
        if build:
            fix = f"Make it with: {build_command(build)}"
            if to:
                fix += f" --to {shlex.quote(to)}"
        super().__init__(cause, fix)
        self.wanted = wanted
        self.build = build


@dataclass(frozen=True)
class Chooser:
    catalog: Catalog
    recipes: Sequence[Recipe]

    def choose(self, wanted: Sequence[WantedPackage], environment: Environment) -> list[Choice]:
        """Wheels that fit the environment and each other. The first settles what was left open."""
        if not wanted:
            return []
        first, *rest = sorted(wanted, key=self._turn)
        failure = None
        tried = set()
        for wheel in self.fitting(first, environment):
            settled = with_installed(environment, wheel)
            if settled.target in tried:
                continue
            tried.add(settled.target)
            brings = settled.frameworks[len(environment.frameworks) :]
            try:
                return [Choice(wheel, first.extras, brings), *self.choose(rest, settled)]
            except NothingFitsError as error:
                failure = failure or error
        raise failure or self._nothing_fits(first, environment)

    def fitting(self, wanted: WantedPackage, environment: Environment) -> Iterator[Candidate]:
        """Best first. Signatures and provenance are fetched only for a wheel about to win."""
        wheels = [each for each in self._listed(wanted) if fits(each, wanted, environment)]
        rank = self._ranking(wanted, environment)
        ranked = sorted(((rank(each), each) for each in wheels), key=itemgetter(0), reverse=True)

        def tie_break(wheel: Candidate) -> tuple[Any, ...]:
            is_sound = not self.catalog.possible_fault(wheel)
            return ranking.tie_break(wheel.file, environment.frameworks, is_sound)

        for _, equals in itertools.groupby(ranked, key=itemgetter(0)):
            trusted = [wheel for _, wheel in equals if not self.catalog.refusal(wheel)]
            known = [self.catalog.with_provenance(wheel) for wheel in trusted]
            for wheel in sorted(known, key=tie_break, reverse=True):
                yield from self._confirmed(wheel, wanted, environment)
        if not wheels:
            yield from self._fitting_if_stable(wanted, environment)

    def _fitting_if_stable(
        self, wanted: WantedPackage, environment: Environment
    ) -> Iterator[Candidate]:
        """A label does not tell that a wheel serves later torches, so the likeliest is opened."""
        hopeful = [
            wheel
            for wheel in self._listed(wanted)
            if not wheel.file.target_fields
            and fits(Candidate(wheel.file._replace(stable_abi=True)), wanted, environment)
        ]
        best = max(hopeful, key=self._ranking(wanted, environment), default=None)
        if best and not self.catalog.refusal(best):
            yield from self._confirmed(self.catalog.with_provenance(best), wanted, environment)

    def _confirmed(
        self, wheel: Candidate, wanted: WantedPackage, environment: Environment
    ) -> Iterator[Candidate]:
        """The wheel, if it still fits now that its provenance is known."""
        if depends_on_unknown_kernels(wheel, environment):
            wheel = self.catalog.with_kernels(wheel)
        if fits(wheel, wanted, environment):
            self.catalog.warn_of_fault(wheel)
            yield wheel

    def refuse_guessing(self, wanted: Sequence[WantedPackage], environment: Environment) -> None:
        """An empty environment does not say which CUDA or which framework the user has in mind."""
        if environment.target.cuda and not environment.may_add_framework:
            return
        for package in wanted:
            wheels = [each for each in self._listed(package) if fits(each, package, environment)]
            wheels = [each for each in wheels if _is_welcome(each, environment)] or wheels
            kinds = {_left_open(wheel, environment) for wheel in wheels} - {""}
            if len(kinds) > 1:
                raise InputError(
                    f"{package.name} comes for {' or '.join(sorted(kinds))}, and the environment "
                    "does not say which",
                    "Install the framework first, or give --cuda and --torch or --jax.",
                )

    def _turn(self, wanted: WantedPackage) -> tuple[bool, bool]:
        """First a package that limits the versions of others, last one that serves any torch."""
        limits_others = any(each.pairings for each in self.recipes if each.name == wanted.name)
        return not limits_others, any(wheel.file.stable_abi for wheel in self._listed(wanted))

    def _listed(self, wanted: WantedPackage) -> list[Candidate]:
        return [wheel for name in wanted.projects for wheel in self.catalog.wheels(name)]

    def _ranking(
        self, wanted: WantedPackage, environment: Environment
    ) -> Callable[[Candidate], tuple[bool, ranking.Rank]]:
        """The index's own order, in which a wheel that needs no further framework comes first."""
        paired = [recipe for recipe in self.recipes if recipe.pairings]

        @functools.cache
        def mispairings(name: str, version: str) -> int:
            beside = {**environment.distributions, name: version}
            return len(list(conflicts.mispairings(beside, paired)))

        def rank(wheel: Candidate) -> tuple[bool, ranking.Rank]:
            # To a pairing, all labels of one version are alike.
            version = re.sub(r"\+.*", "+label", wheel.file.version)
            return _is_welcome(wheel, environment), ranking.rank(
                wheel.file,
                releases_first=wanted.releases_first,
                cuda=environment.target.cuda,
                mispairings=mispairings(wheel.name, version),
            )

        return rank

    def nearest(
        self, wanted: WantedPackage, environment: Environment, count: int = NEAREST
    ) -> list[tuple[Candidate, str]]:
        """The wheels that miss by the least, each with why it does not fit."""

        def distance(wheel: Candidate) -> int:
            wrong_version = not wanted.specifier.contains(wheel.version, prereleases=True)
            return len(list(misfits(wheel, wanted, environment))) + wrong_version

        wheels = sorted(self._listed(wanted), key=lambda wheel: wheel.version, reverse=True)
        return [
            (wheel, "; ".join(misfits(wheel, wanted, environment)) or self.catalog.refusal(wheel))
            for wheel in heapq.nsmallest(count, wheels, key=distance)
        ]

    def _nothing_fits(self, wanted: WantedPackage, environment: Environment) -> NothingFitsError:
        nearest = self.nearest(wanted, environment)
        cause = f"no wheel of {wanted.name} in {self.catalog.index} fits {environment.describe()}"
        cause += ". The nearest:" if nearest else ". It holds none at all."
        for wheel, reasons in nearest:
            cause += f"\n  {wheel.file.filename}\n    {reasons}"
        source = self._what_to_build(wanted, [wheel for wheel, _ in nearest])
        build = build_keywords(source, wanted, environment) if source else None
        return NothingFitsError(cause, wanted, build, self.catalog.index.named_as)

    def _what_to_build(self, wanted: WantedPackage, nearest: Sequence[Candidate]) -> str | None:
        """Without a recipe: the source of a wheel that is there, which may be the user's fork."""
        if wanted.has_recipe:
            return wanted.name
        if not nearest or self.catalog.refusal(nearest[0]):
            return None
        provenance = self.catalog.with_provenance(nearest[0]).provenance
        if not provenance or provenance.adopted:
            return None
        return provenance.source.location


def _is_welcome(wheel: Candidate, environment: Environment) -> bool:
    """Whether it needs no framework but those that are there, or that were asked for."""
    return all(
        environment.target.framework(each.name) or each.name in environment.preferred
        for each in wheel.frameworks
    )


def _left_open(wheel: Candidate, environment: Environment) -> str:
    """What installing this wheel would decide, such as `CUDA 13.0 with torch`."""
    words = []
    if wheel.cuda and not environment.target.cuda:
        words.append(f"CUDA {wheel.cuda}")
    words += [each.name for each in _brought_by(wheel, environment)]
    return " with ".join(words)


def _brought_by(wheel: Candidate, environment: Environment) -> tuple[Framework, ...]:
    brought = []
    for each in wheel.frameworks:
        if environment.target.framework(each.name):
            continue
        if wheel.file.stable_abi and not environment.allowed(each).contains(each.version):
            each = later_allowed(wheel.file.oldest_served(each), environment) or each
        brought.append(each)
    return tuple(brought)


def with_installed(environment: Environment, wheel: Candidate) -> Environment:
    """The environment once this wheel and the frameworks that it needs are installed."""
    settled = environment.with_target(
        cuda=environment.target.cuda or wheel.cuda,
        frameworks=environment.frameworks + _brought_by(wheel, environment),
    )
    return replace(settled, distributions={**settled.distributions, wheel.name: str(wheel.version)})


def build_keywords(source: str, wanted: WantedPackage, environment: Environment) -> dict[str, Any]:
    """The settings of the build that makes a fitting wheel of `source`."""
    keywords: dict[str, Any] = {"packages": [source]}
    exact = [each.version for each in wanted.specifier if each.operator == "=="]
    if wanted.githash:
        keywords["githash"] = wanted.githash
    elif exact:
        keywords["version"] = re.sub(r"\+.*|\.\*", "", exact[0])
    keywords |= target_keywords(environment)
    if wanted.options:
        keywords["option"] = [f"{key}={value}" for key, value in wanted.options.items()]
    return keywords


def target_keywords(environment: Environment) -> dict[str, str]:
    """The settings that make a build's wheel fit this environment."""
    target = environment.target
    old_glibc = target.glibc and Version(target.glibc) < DEFAULT_GLIBC
    keywords = {
        "python": target.python,
        "platform": target.machine,
        "glibc": target.glibc if old_glibc else None,
        "cuda": target.cuda,
        "torch": _framework_version("torch", environment),
        "jax": _framework_version("jax", environment),
        "arch": ",".join(map(str, environment.gpus)),
    }
    return {key: value for key, value in keywords.items() if value}


def build_command(keywords: Mapping[str, Any]) -> str:
    """The command line that has the effect of these settings, and publishes."""
    words = ["wheelfactory", "build"]
    for key, value in keywords.items():
        for each in value if isinstance(value, list | tuple) else [value]:
            if key != "packages":
                words.append("-r" if key == "requirements" else f"--{key.replace('_', '-')}")
            words.append(str(each))
    return shlex.join([*words, "--publish"])


def _framework_version(name: str, environment: Environment) -> str | None:
    """The one that is installed, else the one that was asked for."""
    if present := environment.target.framework(name):
        return present.version
    if name in environment.preferred:
        for limit in environment.allowed(Framework(name=name, version="")):
            if limit.operator == "==":
                return limit.version.removesuffix(".*")
    return None
