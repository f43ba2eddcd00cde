"""Check 2: the wheel holds what it must, and nothing of the framework, CUDA or the builder."""

import os
import posixpath
from collections.abc import Iterator

from packaging.requirements import Requirement

from wheelfactory.wheels import libraries, rpath
from wheelfactory.wheels.archive import installed_path
from wheelfactory.wheels.infer import linked_frameworks, pinned_framework
from wheelfactory.wheels.report import Check, Finding, fault, judged, listing
from wheelfactory.wheels.subject import Subject

ADOPT = "Run `wheelfactory adopt` on it."
ANYONE_CAN_WRITE = ("/tmp/", "/var/tmp/", "/dev/shm/")


def check(subject: Subject) -> Check:
    rules = (
        _expected,
        _bundled,
        _foreign_rpaths,
        _pip_rpaths,
        _links,
        _debug_info,
        _states_needs,
    )
    found = [finding for rule in rules for finding in rule(subject)]
    return judged("contents", found, listing(b.name for b in subject.binaries) or "no binaries")


def _expected(subject: Subject) -> Iterator[Finding]:
    """A file that is named like a library must be one."""
    binaries = {binary.member for binary in subject.binaries}
    real = [name for name in subject.wheel.members if name in binaries or not name.endswith(".so")]
    paths = {*real, *(str(installed_path(name)) for name in real)}
    for pattern in subject.expect.binaries:
        if not any(libraries.matches(path, [pattern]) for path in paths):
            yield fault(
                f"no binary matches {pattern}; the wheel has {listing(sorted(binaries)) or 'none'}",
                "the build skipped the extension and still exited 0",
                "Look in the build's log for a missing dependency or a switch that is off.",
            )


def _bundled(subject: Subject) -> Iterator[Finding]:
    """Another maker's renamed copy of a CUDA library is auditwheel's usual work: a warning."""
    for binary in subject.binaries:
        kind = libraries.kind_of(binary.name) or libraries.kind_of(binary.soname)
        private = kind == "CUDA" and libraries.PRIVATE_COPY.search(binary.name)
        if kind:
            yield fault(
                f"it bundles the {kind} library {binary.member}",
                "the build copies it, or auditwheel ran without --exclude",
                "Leave it out: a second copy in one process wastes space, and can crash it.",
                warning=bool(private) and not subject.built_by_us,
            )


def _foreign_rpaths(subject: Subject) -> Iterator[Finding]:
    for binary in subject.binaries:
        if entries := rpath.foreign_entries(binary):
            yield fault(
                f"the RPATH of {binary.member} points into the builder: {':'.join(entries)}",
                "the linker recorded a folder of the machine that built it",
                ADOPT,
                warning=not subject.wheel.provenance and all(map(_is_inert, entries)),
            )


def _is_inert(entry: str) -> bool:
    """Whether nothing will be loaded from there."""
    folder = posixpath.normpath(entry) + "/"
    return (
        entry[:1] == "/" and not folder.startswith(ANYONE_CAN_WRITE) and not os.path.exists(entry)
    )


def _pip_rpaths(subject: Subject) -> Iterator[Finding]:
    for binary in subject.binaries:
        missing = rpath.missing_pip_entries(binary, subject.binaries, subject.target.cuda)
        if nvidia := [entry for entry in missing if "nvidia/" in entry]:
            yield fault(
                f"the RPATH of {binary.member} lacks {listing(nvidia)}",
                "it counts on something else to load NVIDIA's libraries first",
                ADOPT,
                warning=not subject.wheel.provenance,
            )


def _links(subject: Subject) -> Iterator[Finding]:
    for binary in subject.binaries:
        for name in binary.needed:
            what = f"{binary.member} links {name}"
            if libraries.kind_of(name) == "Python":
                yield fault(what, "the build links it by mistake; many Pythons have none", ADOPT)
            elif "/" in name and not rpath.ORIGIN.match(name):
                cause = "that library has no soname, so the linker recorded the builder's path"
                yield fault(what, cause, "Give it a soname, or link it with -L and -l.")


def _debug_info(subject: Subject) -> Iterator[Finding]:
    members = [each.member for each in subject.binaries if each.debug_info and not each.is_bundled]
    if members and not subject.expect.debug_info:
        yield fault(
            f"host debug information was not asked for, and is in {listing(members)}",
            "it was compiled with -g, and not stripped",
            "Install binutils' strip and build or adopt it again, or ask with --debug-info.",
            warning=not subject.wheel.provenance,
        )


def _states_needs(subject: Subject) -> Iterator[Finding]:
    wheel = subject.wheel
    for framework in wheel.provenance.target.frameworks if wheel.provenance else ():
        if Requirement(framework.requirement) not in wheel.requirements:
            what = f"METADATA lacks Requires-Dist: {framework.requirement}"
            yield fault(what, "it was edited after the build", "Build it again.")
    for name in [] if wheel.provenance else linked_frameworks(subject.binaries):
        if not pinned_framework(wheel, name):
            what = f"it links {name}, but does not require one version of it"
            yield fault(
                what, "pip will put it beside a version it cannot load with", ADOPT, warning=True
            )
