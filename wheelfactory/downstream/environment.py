"""The environment that a wheel must fit: one that was probed, or one that flags describe."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from wheelfactory.environments import probe
from wheelfactory.errors import InputError
from wheelfactory.spec.settings import Selection
from wheelfactory.spec.target import Framework, PartialTarget, Target


@dataclass(frozen=True)
class Environment:
    """What the target leaves empty is not known, and the choice of a wheel may settle it."""

    target: Target  # Its `archs` are the GPUs that are there.
    no_cuda: bool = False  # Known to have none, as with a CPU build of torch.
    distributions: Mapping[str, str] = field(default_factory=dict)  # Name to version.
    limits: tuple[Requirement, ...] = ()  # Constraints on wheels and frameworks.
    may_add_framework: bool = True  # Whether a wheel may bring one that is not here.
    preferred: tuple[str, ...] = ()  # The frameworks that it had better bring.

    @property
    def frameworks(self) -> tuple[Framework, ...]:
        return self.target.frameworks

    @property
    def gpus(self) -> tuple[int, ...]:
        """Compute capabilities, such as 90."""
        return tuple(arch.number for arch in self.target.gpu_archs)

    def allowed(self, framework: Framework) -> SpecifierSet:
        """What the limits say of a framework's version."""
        specifier = SpecifierSet()
        for limit in self.limits:
            if limit.name in (framework.name, framework.package):
                specifier &= limit.specifier
        return specifier

    def wanting(self, frameworks: Sequence[Framework]) -> "Environment":
        """With frameworks that are still to be installed, each a series or a release."""
        return replace(
            self,
            limits=(*self.limits, *framework_limits(frameworks)),
            preferred=(*self.preferred, *(each.name for each in frameworks)),
            may_add_framework=self.may_add_framework or bool(frameworks),
        )

    def with_target(self, **changes: object) -> "Environment":
        return replace(self, target=self.target.model_copy(update=changes))

    def overridden(self, stated: Target) -> "Environment":
        """With what flags state. Facts that went with a replaced one are dropped."""
        result = self
        if stated.machine and stated.machine != self.target.machine:
            result = result.with_target(glibc=None, archs=())
        if stated.python and stated.python != self.target.python:
            result = replace(result, distributions={})
        if stated.frameworks:
            result = result.with_target(frameworks=(), cuda=None)
            result = replace(result, no_cuda=False, may_add_framework=False, distributions={})
        if stated.cuda:
            result = replace(result, no_cuda=False)
        return replace(result, target=result.target.updated(stated))

    def describe(self) -> str:
        target = self.target
        words = [f"Python {target.python}", target.machine]
        if target.glibc:
            words.append(f"glibc {target.glibc}")
        if target.cuda:
            words.append(f"CUDA {target.cuda}")
        elif self.no_cuda:
            words.append("no CUDA")
        words += [f"{each.name} {each.version}" for each in target.frameworks]
        words += [f"sm_{gpu}" for gpu in self.gpus]
        return ", ".join(words)


def framework_limits(frameworks: Sequence[Framework]) -> list[Requirement]:
    return [Requirement(each.package + each.specifier) for each in frameworks]


def active_python() -> str:
    """The environment that the user works in, which need not be the one that we run in."""
    return str(probe.active_python(shutil.which("python3")))


def probed(place: str, engine: str | None = None) -> Environment:
    """`place` is a Python, a virtual environment or an image."""
    found = probe.probe(place, engine)
    target = found.target
    if probe.interpreter(place):  # This machine's GPUs say nothing of where an image will run.
        target = target.model_copy(update={"archs": tuple(map(str, probe.gpus()))})
    return Environment(
        target,
        no_cuda=not target.cuda and "torch" in found.distributions,
        distributions=found.distributions,
        may_add_framework=not target.frameworks,
    )


def stated_target(selection: Selection) -> PartialTarget:
    """What the flags say of the one environment that is meant."""

    def single(key: str) -> str:
        values: tuple[str, ...] = getattr(selection, key)
        if len(values) > 1:
            cause = f"--{key} has several values: {', '.join(values)}"
            raise InputError(cause, "Give one: this command is for a single environment.")
        return values[0] if values else ""

    versions = {name: single(name) for name in ("torch", "jax")}
    return PartialTarget(
        python=single("python"),
        machine=single("platform"),
        cuda=single("cuda") or None,
        frameworks=tuple(Framework(name=k, version=v) for k, v in versions.items() if v),
        archs=() if selection.arch == ("native",) else selection.arch,
        glibc=selection.glibc,
    )
