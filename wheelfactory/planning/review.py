"""Hold the wheel that a backend made against its plan, before it is labelled."""

import glob
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory import files
from wheelfactory.compiler.attempts import Compiled
from wheelfactory.compiler.outcome.confirm import confirm_metadata
from wheelfactory.compiler.outcome.diagnosis import wrong_guess
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.providers import find_provider, provider_of_soname
from wheelfactory.wheels.reading import libraries
from wheelfactory.wheels.reading.archive import Wheel
from wheelfactory.wheels.reading.binaries import Binary, gpu_code_of


def review(
    build: Build, made: Compiled, wheel: Wheel, binaries: Sequence[Binary]
) -> tuple[str, ...]:
    """The run-time requirements that the wheel must state, the recipe's first.

    It is an error if the binaries use a framework or CUDA that the label would not name.
    """
    confirm_metadata(build, wheel.metadata)
    _confirm_label(build, binaries)

    requires = [*build.provenance.expect.requires, *build.provenance.forgotten]
    stated = [*map(Requirement, requires), *(r for r in wheel.requirements if not r.marker)]
    named = {canonicalize_name(each.name) for each in stated}
    bounded = {canonicalize_name(each.name) for each in stated if each.specifier or each.url}
    if "cuda-toolkit" not in bounded:
        # A bare name would accept a release that is older than the one that was linked.
        linked = _cuda_libraries(build, made, binaries)
        requires += [line for line in linked if _name(line) not in bounded]
    requires += [line for line in _imported_additions(build, wheel) if _name(line) not in named]
    return tuple(dict.fromkeys(requires))


def shipped_for_other_platforms(
    binaries: Sequence[Binary], machine: str, source: Path
) -> tuple[str, ...]:
    """Name the binaries for other platforms that the source holds as they are, and that can stay.

    One that the build made is a fault. So is one with nothing for this platform in its place.
    """
    own = [each for each in binaries if each.is_for(machine)]
    if not own:
        return ()
    modules = {None, *(each.module for each in own)}
    members = []
    for binary in binaries:
        if binary.is_for(machine) or binary.module not in modules:
            continue
        namesakes = filter(Path.is_file, source.rglob(glob.escape(binary.name)))
        if files.sha256(binary.file) in map(files.sha256, namesakes):
            members.append(binary.member)
    return tuple(members)


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _confirm_label(build: Build, binaries: Sequence[Binary]) -> None:
    target = build.target
    for binary in binaries:
        for soname in binary.needed:
            kind = libraries.kind_of(soname)
            evidence = f"{binary.member} links {soname}"
            if kind in ("torch", "jax") and not target.framework(kind):
                raise wrong_guess(kind, evidence)
            if kind == "CUDA" and not target.cuda:
                raise wrong_guess("cuda", evidence)
    if gpu_code_of(binaries) and not target.cuda:
        raise wrong_guess("cuda", "its binaries hold kernels")


def _cuda_libraries(build: Build, made: Compiled, binaries: Sequence[Binary]) -> Iterator[str]:
    """A requirement for each of NVIDIA's libraries that is linked, unless the framework pins it."""
    if build.provenance.builder.supplies_framework:
        return
    installed = dict(line.partition("==")[::2] for line in made.environment.record.requirements)
    added = set(map(_name, build.provenance.added.requires))
    framework_pins = any(each.name != "jax" for each in build.target.frameworks)  # JAX has ranges.
    external, cuda = build.config.external_libraries, build.target.cuda
    for soname in sorted({name for binary in binaries for name in binary.needed}):
        provider = provider_of_soname(soname)
        if not provider or not provider.pip or libraries.matches(soname, external):
            continue
        name = provider.distribution(cuda)
        is_ours = name in added or made.supplied.plus(provider.additions(cuda)) == made.supplied
        if framework_pins and name in installed and not is_ours:
            continue
        # What was linked against one release may call what an earlier one lacks.
        if provider.toolkit == "cudart":  # The toolchain's own comes first on the linker's path.
            linked = Version(str(cuda))
        elif name in installed:
            linked = Version(installed[name])
        else:
            linked = Version(re.sub(r".*\.so\.?", "", soname) or "0")
        yield f"{name}>={linked.major}.{linked.minor},<{linked.major + 1}" if linked.major else name


def _imported_additions(build: Build, wheel: Wheel) -> Iterator[str]:
    """The packages of --with that the wheel's own modules cannot be imported without."""
    if not build.provenance.added.requires:
        return
    modules = set()
    with zipfile.ZipFile(wheel.path) as archive:
        for member in wheel.members:
            if member.endswith(".py") and Path(member).name != "setup.py":
                modules.update(re.findall(rb"(?m)^(?:from|import) (\w+)", archive.read(member)))
    names = set()
    for module in map(bytes.decode, modules):
        provider = find_provider("modules", module)
        names.add(
            canonicalize_name(provider.distribution(build.target.cuda) if provider else module)
        )
    for line in build.provenance.added.requires:
        if _name(line) in names:
            yield line
