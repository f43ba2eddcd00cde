"""What a wheel was built for: from its provenance, else its tags, label, requirements, binaries."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from wheelfactory.errors import InputError
from wheelfactory.spec.builds.provenance import Expectations
from wheelfactory.spec.targets.target import (
    FRAMEWORK_PACKAGES,
    MACHINES,
    Framework,
    PartialTarget,
    Target,
    host_machine,
)
from wheelfactory.wheels.reading import libraries
from wheelfactory.wheels.reading.archive import Wheel
from wheelfactory.wheels.reading.binaries import Binary, gpu_code_of

PYTHONS = (*(f"3.{minor}" for minor in range(8, 20)), *(f"3.{minor}t" for minor in range(13, 20)))
USUAL_CUDA = {"11": "11.8", "12": "12.8", "13": "13.0"}
"""For a wheel that shows only the major version, which is all that sonames hold."""


@dataclass(frozen=True)
class Hints:
    """What the user says, which beats what the wheel says."""

    target: Target = field(default_factory=PartialTarget)
    imports: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    smoke_test: str | None = None
    around: Target | None = None  # An environment that settles what the wheel leaves open.
    match: bool = False  # Whether that environment is the target, whatever the wheel says.

    @property
    def overrides(self) -> bool:
        """Whether they change what the checks before the smoke test would find."""
        return bool(self.target != PartialTarget() or self.imports or self.requires)


def infer_target(wheel: Wheel, binaries: Sequence[Binary], hints: Hints) -> Target:
    target = wheel.provenance.target if wheel.provenance else _guess(wheel, binaries, hints)
    if hints.match and hints.around:
        used = tuple(each for each in hints.around.frameworks if target.framework(each.name))
        target = target.updated(PartialTarget(python=hints.around.python, frameworks=used))
    return target.updated(hints.target)


def infer_expectations(wheel: Wheel, binaries: Sequence[Binary], hints: Hints) -> Expectations:
    guess = Expectations(gpu_code=bool(gpu_code_of(binaries)))
    stated = wheel.provenance.expect if wheel.provenance else guess
    return stated.model_copy(
        update={
            "gpu_code": stated.gpu_code or bool(hints.target.archs),
            "imports": hints.imports or stated.imports,
            "requires": (*stated.requires, *hints.requires),
            "smoke_test": hints.smoke_test or stated.smoke_test,
        }
    )


def accepts_python(wheel: Wheel, python: str) -> bool:
    """Whether pip would install the wheel on that Python, platform aside."""
    target = Target(python=python)
    try:
        wanted = SpecifierSet(wheel.metadata.get("Requires-Python", ""))
    except InvalidSpecifier:  # pip ignores it too.
        wanted = SpecifierSet()
    first_and_last = (f"{target.python_version}.0", f"{target.python_version}.99")
    return target.python_accepts(wheel.tags) and any(each in wanted for each in first_and_last)


def linked_frameworks(binaries: Sequence[Binary]) -> list[str]:
    kinds = {libraries.kind_of(name) for binary in binaries for name in binary.needed}
    return [name for name in FRAMEWORK_PACKAGES if name in kinds]


def pinned_framework(wheel: Wheel, name: str) -> str | None:
    pins = (
        each.version.removesuffix(".*")
        for requirement in wheel.requirements
        if canonicalize_name(requirement.name) == FRAMEWORK_PACKAGES[name]
        and not requirement.marker
        for each in requirement.specifier
        if each.operator in ("==", "~=") and "." in each.version.removesuffix(".*")
    )
    return next(pins, None)


def stated_framework(wheel: Wheel, name: str) -> str | None:
    """The version that a requirement pins, or the one in a label such as `+cu12torch2.8`."""
    labelled = re.search(rf"{name}(\d+\.\d+(?:\.\d\d?(?!\d))?)", wheel.version.local or "")
    return pinned_framework(wheel, name) or (labelled[1] if labelled else None)


def stated_cuda(wheel: Wheel, binaries: Sequence[Binary]) -> str | None:
    """Return the CUDA that a wheel states: `12.8`, or `12` if only the major shows."""
    if found := re.search(r"cu(?:da)?(1\d)(\d)?(?!\d)", wheel.version.local or ""):
        return ".".join(filter(None, found.groups()))
    names = [name for binary in binaries for name in binary.needed]
    names += [wheel.name, *(each.name for each in wheel.requirements if not each.marker)]
    pattern = re.compile(r"(?:lib(?:cudart|cublas|cublasLt|nvrtc)\b.*\.so\.|[-_]cu(?:da)?)(1\d)\b")
    return next((found[1] for found in map(pattern.search, names) if found), None)


def machine_of(wheel: Wheel, binaries: Sequence[Binary]) -> str:
    known = sorted(set(MACHINES.values()))
    for platform in wheel.platforms:
        if found := re.fullmatch(rf"(?:many)?linux\w*?_({'|'.join(known)})", platform):
            return found[1]
    if "any" not in wheel.platforms:
        raise InputError(
            f"{wheel.path.name} is for {', '.join(wheel.platforms)}",
            f"Only wheels for Linux with glibc, on {' or '.join(known)}, can be checked.",
        )
    return next((each.machine for each in binaries if each.machine in known), host_machine())


def _guess(wheel: Wheel, binaries: Sequence[Binary], hints: Hints) -> Target:
    frameworks = (_framework(wheel, binaries, name, hints) for name in FRAMEWORK_PACKAGES)
    return Target(
        machine=machine_of(wheel, binaries),
        python=hints.target.python or _python(wheel, hints.around),
        cuda=_cuda(stated_cuda(wheel, binaries), hints.around),
        frameworks=tuple(filter(None, frameworks)),
        archs=tuple(map(str, gpu_code_of(binaries).as_archs())),
    )


def _python(wheel: Wheel, around: Target | None) -> str:
    preferred = around.python if around else f"3.{sys.version_info.minor}"
    for python in (preferred, *PYTHONS):
        if accepts_python(wheel, python):
            return python
    cause = f"{wheel.path.name} fits no CPython from 3.8 on"
    raise InputError(cause, "Other interpreters cannot be checked.")


def _cuda(stated: str | None, around: Target | None) -> str | None:
    if not stated or "." in stated:
        return stated
    if around and around.cuda and around.cuda.startswith(f"{stated}."):
        return around.cuda
    return USUAL_CUDA.get(stated, f"{stated}.0")


def _framework(
    wheel: Wheel, binaries: Sequence[Binary], name: str, hints: Hints
) -> Framework | None:
    if given := hints.target.framework(name):
        return given
    here = hints.around.framework(name) if hints.around else None
    if version := stated_framework(wheel, name):
        same = here and re.match(rf"{re.escape(version)}(?!\d)", here.version)
        return here if same else Framework(name=name, version=version)
    if name in linked_frameworks(binaries) and not here:
        raise InputError(
            f"{wheel.path.name} links {name}, and does not say which version",
            f"Give --{name} VERSION, or --match with an environment that has it.",
        )
    return here if name in linked_frameworks(binaries) else None
