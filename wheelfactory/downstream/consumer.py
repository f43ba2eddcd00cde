"""The environment that a wheel must fit: one that was probed, or one that flags describe."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging import tags
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from wheelfactory.environments import probe
from wheelfactory.spec.target import Framework, host_machine


@dataclass(frozen=True)
class Consumer:
    """What is None or empty here is not known, and the choice of a wheel may settle it."""

    python: str
    machine: str = field(default_factory=host_machine)
    glibc: str | None = None
    cuda: str | None = None
    no_cuda: bool = False  # Known to have none, as with a CPU build of torch.
    frameworks: tuple[Framework, ...] = ()
    gpus: tuple[int, ...] = ()
    distributions: Mapping[str, str] = field(default_factory=dict)
    limits: tuple[Requirement, ...] = ()  # Constraints on wheels and frameworks.
    may_add_framework: bool = True  # Whether a wheel may bring one that is not here.
    preferred: tuple[str, ...] = ()  # The frameworks that it had better bring.

    def framework(self, name: str) -> Framework | None:
        return next((each for each in self.frameworks if each.name == name), None)

    def allowed(self, framework: Framework) -> SpecifierSet:
        limits = (each for each in self.limits if each.name in (framework.name, framework.package))
        return SpecifierSet(",".join(str(each.specifier) for each in limits))

    def wanting(self, frameworks: Sequence[Framework]) -> "Consumer":
        """With a wish for frameworks that are still to be installed."""
        return replace(
            self,
            limits=(*self.limits, *series_limits(frameworks)),
            preferred=(*self.preferred, *(each.name for each in frameworks)),
            may_add_framework=self.may_add_framework or bool(frameworks),
        )

    def python_tags(self) -> set[tuple[str, str]]:
        version = (3, int(self.python.split(".")[1]))
        name = f"cp3{version[1]}"
        found = [*tags.cpython_tags(version, [name], ["any"])]
        found += tags.compatible_tags(version, name, ["any"])
        return {(tag.interpreter, tag.abi) for tag in found}

    def describe(self) -> str:
        words = [f"Python {self.python}", self.machine]
        words += [f"glibc {self.glibc}"] if self.glibc else []
        words += [f"CUDA {self.cuda}"] if self.cuda else ["no CUDA"] * self.no_cuda
        words += [f"{each.name} {each.version}" for each in self.frameworks]
        return ", ".join([*words, *(f"sm_{gpu}" for gpu in self.gpus)])


def series_limits(frameworks: Sequence[Framework]) -> list[Requirement]:
    """`2.11` stands for a whole series, and `2.11.0` for itself."""
    return [
        Requirement(f"{each.package}=={each.version}{'.*' * (each.version.count('.') < 2)}")
        for each in frameworks
    ]


def active_python() -> str:
    """The environment that the user works in, which need not be the one that we run in."""
    return str(probe.active_python(shutil.which("python3")))


def probed(origin: str, engine: str | None = None) -> Consumer:
    """The GPUs of this machine count for its own environments, but not for an image."""
    found = probe.probe(origin, engine)
    return Consumer(
        python=found.python,
        machine=found.machine,
        glibc=found.glibc,
        cuda=found.cuda,
        no_cuda=not found.cuda and "torch" in found.distributions,
        frameworks=found.frameworks,
        gpus=probe.gpus() if probe.interpreter(origin) else (),
        distributions=found.distributions,
        may_add_framework=not found.frameworks,
    )


def described(
    base: Consumer,
    *,
    python: str | None = None,
    machine: str | None = None,
    glibc: str | None = None,
    cuda: str | None = None,
    frameworks: tuple[Framework, ...] = (),
    gpus: tuple[int, ...] = (),
) -> Consumer:
    """`base` with what was given in its place. Facts that went with a replaced one are dropped."""
    if machine not in (None, base.machine):
        base = replace(base, machine=str(machine), glibc=None, gpus=())
    if frameworks:
        base = replace(
            base, frameworks=frameworks, cuda=None, no_cuda=False, may_add_framework=False
        )
    if frameworks or python not in (None, base.python):
        base = replace(base, python=python or base.python, distributions={})
    if cuda:
        base = replace(base, cuda=cuda, no_cuda=False)
    return replace(base, glibc=glibc or base.glibc, gpus=gpus or base.gpus)
