"""Choose, for each package asked for, the best wheel that fits; or say what is missing."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.version import Version

from wheelfactory.downstream import conflicts
from wheelfactory.downstream.catalog import Candidate, Catalog
from wheelfactory.downstream.consumer import Consumer
from wheelfactory.downstream.fit import misfits
from wheelfactory.downstream.wishes import Wish
from wheelfactory.environments.packages import framework_requirement
from wheelfactory.errors import InputError, WheelfactoryError
from wheelfactory.spec.recipe import Recipe
from wheelfactory.spec.target import Framework

NEAREST = 5


@dataclass(frozen=True)
class Choice:
    wheel: Candidate
    extras: tuple[str, ...] = ()
    brings: tuple[Framework, ...] = ()  # The frameworks that are not there yet.

    @property
    def companions(self) -> list[str]:
        """The extras, as a requirement of their own beside the pin."""
        return [f"{self.wheel.name}[{','.join(self.extras)}]"] if self.extras else []

    def framework_pins(self, consumer: Consumer) -> list[str]:
        """The very builds that the wheel was verified with, where the constraints allow them."""
        allowed = (f for f in self.brings if consumer.allowed(f).contains(f.version))
        return [framework_requirement(f, self.wheel.cuda) for f in allowed if self.wheel.target]

    @property
    def torch_backend(self) -> str | None:
        """Such as `cu128`, if the wheel brings a torch that only PyTorch's own index has."""
        return next((Version(f.version).local for f in self.brings if f.name == "torch"), None)


class NothingFitsError(WheelfactoryError):
    """`build` holds the arguments of the command that would make the wheel, if that is known."""

    def __init__(self, cause: str, wish: Wish, build: list[str] | None) -> None:
        command = build and shlex.join(["wheelfactory", "build", *build, "--publish"])
        super().__init__(
            cause,
            f"Make it with: {command}" if command else "Check the name, or build and publish it.",
        )
        self.wish, self.build = wish, build


@dataclass(frozen=True)
class Chooser:
    catalog: Catalog
    recipes: Sequence[Recipe]

    def choose(self, wishes: Sequence[Wish], consumer: Consumer) -> list[Choice]:
        """Wheels that fit the consumer and each other. The first settles what was left open."""
        if not wishes:
            return []
        wish, *rest = sorted(wishes, key=lambda wish: not self._has_pairings(wish))
        failure = None
        tried: list[Consumer] = []
        for wheel in self._fitting(wish, consumer):
            settled = settle(consumer, wheel)
            if (setting := replace(settled, distributions={})) in tried:
                continue
            tried.append(setting)
            try:
                brings = settled.frameworks[len(consumer.frameworks) :]
                return [Choice(wheel, wish.extras, brings), *self.choose(rest, settled)]
            except NothingFitsError as error:
                failure = failure or error
        raise failure or self._nothing_fits(wish, consumer)

    def refuse_guessing(self, wishes: Sequence[Wish], consumer: Consumer) -> None:
        """An empty environment does not say which CUDA or which framework the user has in mind."""
        for wish in wishes:
            wheels = [w for w in self._listed(wish, consumer) if not misfits(w, wish, consumer)]
            wheels = [w for w in wheels if _is_welcome(w, consumer)] or wheels
            kinds = {_left_open(wheel, consumer) for wheel in wheels} - {""}
            if len(kinds) > 1:
                raise InputError(
                    f"{wish.name} comes for {' or '.join(sorted(kinds))}, and the environment "
                    "does not say which",
                    "Install the framework first, or give --cuda and --torch or --jax.",
                )

    def _has_pairings(self, wish: Wish) -> bool:
        return any(recipe.pairings for recipe in self.recipes if recipe.name == wish.name)

    def _listed(self, wish: Wish, consumer: Consumer) -> list[Candidate]:
        wheels = [wheel for name in wish.projects for wheel in self.catalog.wheels(name)]
        return sorted(wheels, key=lambda wheel: self._rank(wheel, wish, consumer), reverse=True)

    def _fitting(self, wish: Wish, consumer: Consumer) -> Iterator[Candidate]:
        """Best first. Provenance is fetched only for a wheel that is about to win."""
        wheels = (w for w in self._listed(wish, consumer) if not misfits(w, wish, consumer))
        for _, equals in itertools.groupby(wheels, lambda w: self._rank(w, wish, consumer)):
            known = map(self.catalog.with_provenance, equals)
            fitting = (wheel for wheel in known if not misfits(wheel, wish, consumer))
            yield from sorted(fitting, key=lambda wheel: _tie_break(wheel, consumer), reverse=True)

    def _rank(self, wheel: Candidate, wish: Wish, consumer: Consumer) -> tuple[Any, ...]:
        beside = {**consumer.distributions, wheel.name: str(wheel.version)}
        return (
            _is_welcome(wheel, consumer),
            bool(wheel.cuda),
            wish.releases_first and not wheel.version.is_prerelease,
            Version(wheel.version.public),
            -len(list(conflicts.mispairings(beside, self.recipes))),
            wish.releases_first and not wheel.commit,
            [Version(framework.compatible) for framework in wheel.frameworks],
            wheel.cuda == consumer.cuda,
            wheel.age,
        )

    def _nothing_fits(self, wish: Wish, consumer: Consumer) -> NothingFitsError:
        wheels = self._listed(wish, consumer)
        reasons = [(wheel, misfits(wheel, wish, consumer)) for wheel in wheels]
        reasons.sort(key=lambda pair: len(pair[1]) + (pair[0].version not in wish.specifier))
        nearest = reasons[:NEAREST]
        lines = [f"\n  {wheel.file.filename}\n    {'; '.join(why)}" for wheel, why in nearest]
        cause = f"no wheel of {wish.name} in {self.catalog.index} fits {consumer.describe()}"
        cause += "".join([". The nearest:", *lines]) if lines else ". It holds none at all."
        target = wish.name if wish.has_recipe else nearest and self._source_of(nearest[0][0])
        return NothingFitsError(
            cause, wish, build_arguments(target, wish, consumer) if target else None
        )

    def _source_of(self, wheel: Candidate) -> str | None:
        """What to build where there is no recipe: the source of a wheel that is there."""
        made = self.catalog.with_provenance(wheel).provenance
        return made.source.location if made and made.source.kind in ("git", "folder") else None


def _is_welcome(wheel: Candidate, consumer: Consumer) -> bool:
    names = (each.name for each in wheel.frameworks)
    return all(consumer.framework(name) or name in consumer.preferred for name in names)


def _left_open(wheel: Candidate, consumer: Consumer) -> str:
    cuda = [f"CUDA {wheel.cuda}"] if wheel.cuda and not consumer.cuda else []
    return " with ".join(
        [*cuda, *(f.name for f in wheel.frameworks if not consumer.framework(f.name))]
    )


def _tie_break(wheel: Candidate, consumer: Consumer) -> tuple[Any, ...]:
    """Of one commit's wheels: the plainest, for this very framework build, with the most GPUs."""
    made = wheel.provenance
    return (
        wheel.file.commit_time,
        bool(made) and set(wheel.frameworks) <= set(consumer.frameworks),
        -len(made.options) - len(made.source.patches) if made else 0,
        len(made.target.archs) if made else 0,
        wheel.file.filename,
    )


def settle(consumer: Consumer, wheel: Candidate) -> Consumer:
    """The consumer once this wheel and the frameworks that it needs are installed."""
    added = tuple(each for each in wheel.frameworks if not consumer.framework(each.name))
    return replace(
        consumer,
        cuda=consumer.cuda or wheel.cuda,
        frameworks=consumer.frameworks + added,
        distributions={**consumer.distributions, wheel.name: str(wheel.version)},
    )


def build_arguments(target: str, wish: Wish, consumer: Consumer) -> list[str]:
    exact = [each.version for each in wish.specifier if each.operator == "=="]
    flags = {
        "githash": wish.githash,
        "version": not wish.githash and exact and re.sub(r"\+.*|\.\*", "", exact[0]),
        "python": consumer.python,
        "platform": consumer.machine,
        "glibc": consumer.glibc and Version(consumer.glibc).minor < 28 and consumer.glibc,
        "cuda": consumer.cuda,
        **{name: _framework_version(name, consumer) for name in ("torch", "jax")},
        "arch": ",".join(map(str, consumer.gpus)),
    }
    pairs = [*flags.items(), *(("option", f"{k}={v}") for k, v in wish.options.items())]
    return [target, *(word for key, value in pairs if value for word in (f"--{key}", str(value)))]


def _framework_version(name: str, consumer: Consumer) -> str | None:
    if there := consumer.framework(name):
        return there.version
    allowed = (
        consumer.allowed(Framework(name=name, version="0")) if name in consumer.preferred else ()
    )
    return next(
        (each.version.removesuffix(".*") for each in allowed if each.operator == "=="), None
    )
