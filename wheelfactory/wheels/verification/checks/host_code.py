"""Part of the platform check: host code that works here, and not on every machine of its kind."""

from collections.abc import Iterator

from wheelfactory.wheels.attestation.report import CheckFinding, fault
from wheelfactory.wheels.verification.subject import Subject

LOADERS = {"x86_64": "/lib64/ld-linux-x86-64.so.2", "aarch64": "/lib/ld-linux-aarch64.so.1"}


def findings(subject: Subject) -> Iterator[CheckFinding]:
    for binary in subject.binaries:
        name = binary.member
        if binary.is_program:  # Its stack and its arithmetic affect no one else.
            if binary.interpreter not in ("", LOADERS.get(binary.machine)):
                yield fault(
                    f"{name} starts through the loader {binary.interpreter}",
                    "the linker recorded a path of the machine that built it",
                    "Link it without --dynamic-linker.",
                )
        elif binary.executable_stack:
            yield fault(
                f"{name} asks for an executable stack, which glibc refuses from 2.41 on",
                "an assembly file has no .note.GNU-stack section, or the link has -z execstack",
                "Link it with -Wl,-z,noexecstack.",
            )
        if binary.sets_fast_math and not binary.is_program:
            yield fault(
                f"loading {name} makes the whole process flush subnormal numbers to zero",
                "it was linked with -Ofast or -ffast-math, which adds crtfastmath.o",
                "Give that flag to the compiles only, not to the link.",
            )
        if binary.x86_level > 1 and not _asked_for_a_processor(subject):
            yield fault(
                f"{name} needs an x86-64-v{binary.x86_level} processor, and its tag allows any",
                "it was compiled with -march=native or the like",
                f"Drop the flag, or ask for it: --env CFLAGS=-march=x86-64-v{binary.x86_level}",
            )


def _asked_for_a_processor(subject: Subject) -> bool:
    if not (provenance := subject.wheel.provenance):
        return False
    texts = [*provenance.env.values(), provenance.recipe_files.get("recipe.toml", "")]
    return any("-march=" in text for text in texts)
