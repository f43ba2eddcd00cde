"""torch's stable ABI: a wheel that calls only its C interface loads beside every later torch."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory.spec.target import Framework, Target
from wheelfactory.wheels.archive import Wheel

if TYPE_CHECKING:  # Planning reads this module, and must not wait for pyelftools.
    from wheelfactory.wheels.binaries import Binary

C_INTERFACE = re.compile(r"(aoti_)?torch_[a-z]")
UNSTABLE = re.compile(r"_Z|TH[A-Z]")
"""Any C++ name, and torch's other C names. libstdc++'s and NVIDIA's have versions; torch's none."""
SIGNS_IN_SOURCE = r"torch/csrc/stable/|\baoti_torch_"


def qualifies(
    wheel: Wheel, binaries: Sequence["Binary"], target: Target, added: Sequence[str] = ()
) -> bool:
    """Whether it calls torch, through the C interface alone, and sets no upper limit itself.

    `added` are requirements that the wheel does not state yet.
    """
    torch = target.framework("torch")
    if not torch or not torch.version or torch.is_vendor_build:
        return False
    defined = {name for binary in binaries for name in binary.symbols.defined}
    calls = {
        name
        for binary in binaries
        for name in binary.symbols.required - defined
        if not binary.symbols.undefined[name]
    }
    is_stable = any(map(C_INTERFACE.match, calls)) and not any(map(UNSTABLE.match, calls))
    return is_stable and _has_no_upper_limit([*wheel.requirements, *map(Requirement, added)])


def requirement(torch: Framework) -> str:
    return f"{torch.package}>={torch.compatible}"


def is_declared(wheel: Wheel) -> bool:
    """Whether one of our wheels says that it serves its torch and every later one."""
    torch = wheel.provenance.target.framework("torch") if wheel.provenance else None
    if not torch:
        return False
    stated = wheel.requirements
    return Requirement(requirement(torch)) in stated and _has_no_upper_limit(stated)


def serves(built_for: Framework, present: Framework) -> bool:
    """Whether a stable-ABI wheel for the first loads beside the second."""
    return built_for.name == "torch" and Version(present.version) >= Version(built_for.compatible)


def _has_no_upper_limit(requirements: Sequence[Requirement]) -> bool:
    own = [each for each in requirements if canonicalize_name(each.name) == "torch"]
    return all(limit.operator in (">=", ">") for each in own for limit in each.specifier)
