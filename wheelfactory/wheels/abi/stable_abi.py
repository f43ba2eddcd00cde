"""torch's stable ABI: a wheel that uses only its C interface loads beside every later torch.

Two things must hold. The binaries link nothing else of torch's, and they were compiled with none of
its other headers, whose inline code and struct layouts leave no symbol behind.
"""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory.spec.targets.target import Framework, Target, series
from wheelfactory.wheels.abi.compile_facts import CompileFacts
from wheelfactory.wheels.attestation.report import listing
from wheelfactory.wheels.reading import libraries
from wheelfactory.wheels.reading.archive import Wheel

if TYPE_CHECKING:  # Planning reads this module, and must not wait for pyelftools.
    from wheelfactory.wheels.reading.binaries import Binary

log = logging.getLogger(__name__)

C_INTERFACE = re.compile(r"(aoti_)?torch_[a-z]")
TORCHS_OWN = re.compile(r"TH[A-Z]|_Z.*?N[KVr]*(2at|3c10|4c10d|5torch|6caffe2)\d")
"""Its other C names, and C++ names that mention one of its namespaces."""
STANDARD_CPP = re.compile(r"_Z(T[VISThC])?(N[KVr]*)?(S[tabsiod]|n[wa]|d[la]|9__gnu_cxx|10__cxxabi)")
INLINED = re.compile(r"_ZNK?(2at\d+Tensor|3c10\d+(TensorImpl|StorageImpl|IValue|intrusive_ptr))")
"""Methods of its own types, which a binary defines only if it was compiled with their layout."""
RUNTIMES = re.compile(r"(lib(c|m|dl|rt|util|pthread|gomp|gcc_s|stdc\+\+)|ld-linux.*)\.so")

INCLUDE = "torch/include/"
OWN_HEADERS = re.compile(r"(ATen|c10|caffe2|torch|TH[A-Z]*)/")  # It also ships pybind11 and others.
STABLE_HEADERS = re.compile(
    r"torch/headeronly/|torch/csrc/stable/|torch/csrc/inductor/aoti_(torch/(c|generated)|runtime)/"
    r"|c10/macros/|ATen/Config\.h|torch/csrc/api/include/torch/version\.h"
)
SHIM = "torch/csrc/stable/c/shim.h"  # It says which version brought each function.
SIGNS_IN_SOURCE = r"torch/csrc/stable/|\baoti_torch_"


def qualifies(
    wheel: Wheel, binaries: Sequence["Binary"], target: Target, added: Sequence[str] = ()
) -> bool:
    """Whether it links torch's C interface alone, and sets no upper limit on torch.

    `added` are a recipe's requirements, which the wheel does not state yet. Any upper limit among
    those is the way to ask for a wheel for each torch.
    """
    torch = target.framework("torch")
    if not torch or not torch.version or torch.is_vendor_build:
        return False
    defined = {name for binary in binaries for name in binary.symbols.defined}
    if not any(map(C_INTERFACE.match, _calls(binaries) - defined)):
        return False
    if any(map(INLINED.match, defined)):
        return False
    if any(_links_unstable(binary, binaries, defined) for binary in binaries):
        return False
    if any(limit.operator not in (">=", ">", "!=") for limit in _limits(map(Requirement, added))):
        return False
    return _has_no_upper_limit(wheel, torch, target)


def oldest_served(
    torch: Framework, binaries: Sequence["Binary"], facts: CompileFacts | None
) -> Framework | None:
    """The oldest torch for a wheel that `qualifies`, or None if its compiles tie it to `torch`.

    A wheel that was built elsewhere has no `facts`, and is judged by its symbols alone.
    """
    if not facts:
        return torch
    if reason := _why_tied(facts):
        log.info("the wheel links only torch's stable ABI, but needs %s: %s", torch.tag, reason)
        return None
    targets = [_target_version(text) for text in facts.values_of("TORCH_TARGET_VERSION")]
    if not targets or None in targets:
        return torch
    # Some file may have been compiled without the macro, and then calls newer functions.
    calls = _calls(binaries)
    introduced = [since for name, since in _gated_functions(facts.site) if name in calls]
    floor = max(filter(None, [*targets, *introduced]))
    if floor >= Version(torch.compatible):
        return torch
    return Framework(name=torch.name, version=str(floor))


def requirement(torch: Framework) -> str:
    return f"{torch.package}>={torch.compatible}"


def declared_floor(wheel: Wheel) -> Framework | None:
    """The oldest torch, if one of our wheels says that it serves that and every later one."""
    if not wheel.provenance:
        return None
    target = wheel.provenance.target
    torch = target.framework("torch")
    if not torch or not _has_no_upper_limit(wheel, torch, target):
        return None
    limits = _limits(wheel.requirements_on(target))
    floors = [Version(limit.version) for limit in limits if limit.operator in (">=", ">")]
    if not floors:
        return None
    if max(floors) >= Version(torch.compatible):
        return torch
    return Framework(name=torch.name, version=series(str(max(floors))))


def is_declared(wheel: Wheel) -> bool:
    """Whether one of our wheels says that it serves its torch and every later one."""
    return declared_floor(wheel) is not None


def serves(oldest: Framework, present: Framework) -> bool:
    """Whether a stable-ABI wheel that serves the first loads beside the second."""
    return oldest.name == "torch" and Version(present.version) >= Version(oldest.compatible)


def _calls(binaries: Sequence["Binary"]) -> set[str]:
    """List calls into torch, weak ones too. Unlike others, its symbols have no versions."""
    undefined = (each for binary in binaries for each in binary.symbols.undefined.items())
    return {name for name, version in undefined if not version}


def _links_unstable(binary: "Binary", binaries: Sequence["Binary"], defined: set[str]) -> bool:
    calls = _calls([binary]) - defined
    if any(map(TORCHS_OWN.match, calls)):
        return True
    # torch also exports the C++ libraries that it is made with, such as fmt. Any other C++ name
    # counts as one of those, unless a library from elsewhere may be what defines it.
    in_wheel = {name for each in binaries for name in (each.name, each.soname)}
    for name in set(binary.needed) - in_wheel:
        if not libraries.kind_of(name) and not RUNTIMES.match(name):
            return False
    needed = calls - binary.symbols.weak
    return any(name.startswith("_Z") and not STANDARD_CPP.match(name) for name in needed)


def _limits(requirements: Iterable[Requirement]) -> list[Specifier]:
    own = [each for each in requirements if canonicalize_name(each.name) == "torch"]
    return [limit for each in own for limit in each.specifier]


def _has_no_upper_limit(wheel: Wheel, torch: Framework, target: Target) -> bool:
    """Whether torch has no upper limit, but in an extra or at the next major version."""
    next_major = Version(str(Version(torch.version).major + 1))
    for limit in _limits(wheel.requirements_on(target)):
        is_distant = limit.operator in ("<", "<=") and Version(limit.version) >= next_major
        if limit.operator not in (">=", ">", "!=") and not is_distant:
            return False
    return True


def _why_tied(facts: CompileFacts) -> str | None:
    if facts.headers is None:
        return "it is not known which headers it was compiled with"
    read = {path.removeprefix(INCLUDE) for path in facts.headers if path.startswith(INCLUDE)}
    own = set(filter(OWN_HEADERS.match, read))
    unstable = own - _stable_among(own, facts.site)
    # A header that only includes others or defines macros adds no code of its own.
    culprits = [name for name in sorted(unstable) if _declares(_header(facts.site, name))]
    return f"it was compiled with {listing(culprits)}" if culprits else None


def _stable_among(headers: set[str], site: Path) -> set[str]:
    """The stable ABI's headers, and those that they include themselves in this version of torch."""
    stable = set(filter(STABLE_HEADERS.match, headers))
    todo = list(stable)
    while todo:
        included = re.findall(
            r'(?m)^\s*#\s*include\s*[<"](.+?)[>"]', _header(site, todo.pop()) or ""
        )
        new = headers.intersection(included) - stable
        stable |= new
        todo += new
    return stable


def _header(site: Path, name: str) -> str | None:
    """Read a header of torch. None where torch is an image's, and so is not in `site`."""
    path = site / INCLUDE / name
    return path.read_text(errors="replace") if path.is_file() else None


def _declares(header: str | None) -> bool:
    """Whether a header may hold more than comments, includes and macros without parameters."""
    if header is None:
        return True
    code = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", header.replace("\\\n", ""))
    if re.search(r"(?m)^\s*#\s*define\s+\w+\(", code):
        return True
    return any(not line.lstrip().startswith("#") for line in code.splitlines() if line.strip())


def _target_version(text: str) -> Version | None:
    """The version in a value of TORCH_TARGET_VERSION, whose two top bytes are major and minor."""
    text = re.sub(r"""[\s"'()]""", "", text)
    if number := re.fullmatch(r"(0[xX][0-9a-fA-F]+|[1-9]\d*)[uUlL]*", text):
        value = int(number[1], 0)
        return Version(f"{value >> 56}.{value >> 48 & 0xFF}") if value >> 56 else None
    named = re.fullmatch(r"TORCH_VERSION_(\d+)_(\d+)_0", text)
    found = named or re.fullmatch(r"0ULL\+(\d+)<<56\|0ULL\+(\d+)<<48", text)
    return Version(f"{found[1]}.{found[2]}") if found else None


def _gated_functions(site: Path) -> Iterator[tuple[str, Version]]:
    """The C functions that torch declares only for a new enough target, each with that version."""
    gates: list[Version | None] = []  # One for each #if that is open.
    for line in (_header(site, SHIM) or "").splitlines():
        if line.startswith("#if"):
            gate = re.search(r"TORCH_FEATURE_VERSION >= (\w+)", line)
            gates.append(_target_version(gate[1]) if gate else None)
        elif line.startswith("#endif"):
            gates = gates[:-1]
        elif since := max(filter(None, gates), default=None):
            for name in re.findall(r"(\w+)\(", line.partition("//")[0]):
                yield name, since
