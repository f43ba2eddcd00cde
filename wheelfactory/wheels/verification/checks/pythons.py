"""Part of the platform check: the binaries load in every Python that the tags claim."""

import re
from collections.abc import Iterator, Sequence

from packaging.version import Version

from wheelfactory.spec.targets.target import python_version
from wheelfactory.wheels.attestation.report import CheckFinding, fault, listing
from wheelfactory.wheels.reading.binaries import Binary
from wheelfactory.wheels.reading.infer import PYTHONS, accepts_python
from wheelfactory.wheels.verification.subject import Subject

SUFFIX = re.compile(r"\.cpython-3(\d+t?)m?-(\w+)-linux-\w+\.so$")
C_API = re.compile(r"_?Py[A-Z_]")
NEWEST_RELEASE = Version("3.14")
"""A wheel with one extension for each Python cannot be held to those that do not exist."""


def findings(subject: Subject) -> Iterator[CheckFinding]:
    wheel, python = subject.wheel, subject.target.python
    if not accepts_python(wheel, python):
        what = f"its tags or Requires-Python exclude the target's Python {python}"
        yield fault(what, "it was built for another Python", "Build it for this one.")
    claimed = [each for each in PYTHONS if accepts_python(wheel, each)]
    defined = {name for binary in subject.binaries for name in binary.symbols.defined}
    for binary in subject.binaries:
        calls = sorted(filter(C_API.match, binary.symbols.required - defined))
        if _built_for(binary) and (binary.module or calls):
            yield from _one_python(subject, binary, claimed)
        elif calls and len(claimed) > 1:
            yield from _stable_abi(binary, calls, claimed)
        yield from _paths(binary, claimed)


def _built_for(binary: Binary) -> str | None:
    """The one Python that imports a file of this name."""
    found = SUFFIX.search(binary.name)
    return f"3.{found[1]}" if found else None


def _one_python(subject: Subject, binary: Binary, claimed: Sequence[str]) -> Iterator[CheckFinding]:
    if (found := SUFFIX.search(binary.name)) and found[2] != binary.machine:
        what = f"{binary.member} is for {binary.machine}, where Python ignores that name"
        yield fault(what, "a cross-compile took the host's suffix", "Build it on that platform.")
    stem = SUFFIX.sub("", binary.member)
    builds = [each for each in subject.binaries if each.member.startswith(f"{stem}.")]
    served = set(map(_built_for, builds))
    if None in served:  # A build with a plain name serves the rest, and is judged by its symbols.
        return
    if len(served) > 1:
        claimed = [p for p in claimed if p == python_version(p) and Version(p) <= NEWEST_RELEASE]
    if unserved := [each for each in claimed if each not in served]:
        yield fault(
            f"{binary.member} loads only in Python {_built_for(binary)}, "
            f"but the tags also claim {listing(unserved)}",
            "the wheel was renamed or retagged",
            "Build it for each Python.",
        )


def _stable_abi(
    binary: Binary, calls: Sequence[str], claimed: Sequence[str]
) -> Iterator[CheckFinding]:
    """Check that a file for several Pythons uses only the stable ABI of the oldest."""
    import abi3info  # A machine that only runs smoke tests may lack it.

    entries = {**abi3info.FUNCTIONS, **abi3info.DATAS}
    added = {symbol.name: Version(str(entry.added)) for symbol, entry in entries.items()}
    oldest = min(Version(python_version(each)) for each in claimed)
    if unstable := [name for name in calls if name not in added]:
        yield fault(
            f"{binary.member} uses {listing(unstable)}, outside the stable ABI (abi3), "
            f"but the tags claim every Python from {oldest} on",
            "it was compiled without Py_LIMITED_API, or declares private functions itself",
            "Patch the project so that it builds one wheel for each Python, with no abi3 tag.",
        )
    if newer := {name: added[name] for name in calls if added.get(name, oldest) > oldest}:
        needed = max(newer.values())
        yield fault(
            f"{binary.member} uses {listing(newer)}, stable only from Python {needed} on, "
            f"but the tags claim {oldest}",
            "the wheel's tag is older than the Py_LIMITED_API that it was compiled with",
            f"Patch the project so that it tags the wheel cp3{needed.minor}-abi3.",
        )


def _paths(binary: Binary, claimed: Sequence[str]) -> Iterator[CheckFinding]:
    named = set(re.findall(r"\$\{?ORIGIN[^:]*/python(3\.\d+t?)/", ":".join(binary.rpath)))
    if named and (others := [each for each in claimed if each not in named]):
        yield fault(
            f"the RPATH of {binary.member} leads into Python {listing(sorted(named))}'s folder, "
            f"but the tags also claim {listing(others)}",
            "it is installed outside site-packages, and links a library inside",
            "Run `wheelfactory adopt` on it, or install it inside the package.",
        )
