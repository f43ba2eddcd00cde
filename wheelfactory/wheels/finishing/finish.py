"""Turn the wheel that a build backend made into the one that is shipped."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from wheelfactory.cache import Cache
from wheelfactory.spec.builds.provenance import Provenance
from wheelfactory.spec.targets.label import Label
from wheelfactory.spec.targets.target import Target
from wheelfactory.wheels.abi import numpy_abi, stable_abi
from wheelfactory.wheels.abi.compile_facts import CompileFacts
from wheelfactory.wheels.finishing import programs, repair
from wheelfactory.wheels.finishing.relabel import Content, labelled_version, relabel
from wheelfactory.wheels.finishing.sbom import SBOM_FILE, make_sbom
from wheelfactory.wheels.reading import libraries, manylinux
from wheelfactory.wheels.reading.archive import PROVENANCE_FILE, Wheel, read_wheel
from wheelfactory.wheels.reading.binaries import Binary, gpu_code_of, unpack_binaries


def finish(
    raw_wheel: Path,
    out_dir: Path,
    label: Label,
    provenance: Provenance,
    *,
    library_path: Sequence[Path] = (),
    site: Path | None = None,
    cache: Cache | None = None,
    facts: CompileFacts | None = None,
) -> Path:
    """Write a new wheel with the label, requirements, provenance, search paths and tag.

    Ordinary libraries that are found on `library_path` are bundled. Faults that cannot be repaired
    are left for verification to name. The raw wheel's order, times and umask leave no trace.
    `site` is the site-packages that it was built beside. `cache` has tools for other machines.
    `facts` tell what its compiles read, if we ran them.
    """
    wheel, target = read_wheel(raw_wheel), provenance.target
    out_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=out_dir) as scratch:
        openmp = repair.torch_openmp(target, site)
        draft = _Draft(wheel, _own_binaries(wheel, Path(scratch, "raw"), target))
        if not provenance.expect.debug_info:  # First: `strip` can damage what patchelf has edited.
            draft.changes.update(repair.strip_debug_info(draft.binaries, cache))
        draft.move_programs(target)
        draft.changes.update(repair.relink(draft.binaries, target, openmp))
        external = list(provenance.expect.external_libraries)
        if openmp:
            external.append(libraries.OPENMP)
        take, leave = repair.sort_libraries(draft.binaries, target.machine, external, library_path)
        if take:
            if openmp:
                leave.add(openmp.name)
            draft = draft.with_bundled(target, leave, library_path, Path(scratch))
            draft.changes.update(repair.relink(draft.binaries, target, openmp))
        wheel, binaries = draft.wheel, draft.binaries
        if provenance.format > 1:
            provenance = provenance.model_copy(update={"kernels": gpu_code_of(binaries).kernels})
        return relabel(
            wheel,
            out_dir,
            label,
            platform=_platform(wheel, binaries, target),
            requirements=_requirements(wheel, binaries, provenance, facts),
            changes={**draft.changes, **_records(wheel, binaries, label, provenance)},
            executables=draft.executables(),
            compress=True,
        )


@dataclass
class _Draft:
    """A wheel, and the changes to its members that have not been written yet."""

    wheel: Wheel
    binaries: list[Binary]
    changes: dict[str, Content | None] = field(default_factory=dict)
    launchers: list[str] = field(default_factory=list)

    def executables(self) -> list[str]:
        return [*self.launchers, *(each.member for each in self.binaries if each.is_program)]

    def move_programs(self, target: Target) -> None:
        for number, binary in enumerate(self.binaries):
            if programs.must_move(binary, self.binaries, target):
                member = programs.new_member(self.wheel, binary)
                launcher, text = programs.launcher(self.wheel, binary)
                self.binaries[number] = repair.moved(binary, member)
                self.changes[binary.member] = None
                self.changes.update({member: binary.file, launcher: text})
                self.launchers.append(launcher)

    def with_bundled(
        self, target: Target, leave: set[str], library_path: Sequence[Path], scratch: Path
    ) -> "_Draft":
        plain = relabel(
            self.wheel,
            scratch,
            Label(),
            platform=f"linux_{target.machine}",
            changes=self.changes,
            executables=self.executables(),
        )
        bundled = read_wheel(repair.bundle(plain, leave, library_path, scratch / "bundled"))
        return _Draft(bundled, _own_binaries(bundled, scratch / "repaired", target))


def _own_binaries(wheel: Wheel, folder: Path, target: Target) -> list[Binary]:
    """Unpack the target's binaries. Those for other platforms are neither repaired nor tagged."""
    return [each for each in unpack_binaries(wheel, folder) if each.is_for(target.machine)]


def _platform(wheel: Wheel, binaries: Sequence[Binary], target: Target) -> str:
    if not binaries and wheel.platforms == ["any"]:
        return "any"
    return manylinux.platform_tag(binaries, target.machine, target.glibc)


def _requirements(
    wheel: Wheel, binaries: Sequence[Binary], provenance: Provenance, facts: CompileFacts | None
) -> list[str]:
    """Add what verification installs beside the wheel, so that users get it too."""
    ours = []
    is_stable = stable_abi.qualifies(wheel, binaries, provenance.target, provenance.expect.requires)
    for framework in provenance.target.frameworks:
        oldest = None
        if framework.name == "torch" and is_stable:
            oldest = stable_abi.oldest_served(framework, binaries, facts)
        ours.append(stable_abi.requirement(oldest) if oldest else framework.requirement)
    ours += provenance.expect.requires
    stated = [*wheel.requirements_on(provenance.target), *map(Requirement, ours)]
    if numpy := numpy_abi.requirement(binaries, stated, facts):
        ours.append(numpy)
    added = [line for line in ours if Requirement(line) not in wheel.requirements]
    return [*added, *wheel.metadata.get_all("Requires-Dist", [])]


def _records(
    wheel: Wheel, binaries: Sequence[Binary], label: Label, provenance: Provenance
) -> dict[str, Content]:
    stored = json.dumps(provenance.model_dump(mode="json"), indent=1, sort_keys=True) + "\n"
    bundled = [binary.name for binary in binaries if binary.is_bundled]
    sbom = make_sbom(wheel.name, str(labelled_version(wheel, label)), provenance, bundled)
    return {
        f"{wheel.dist_info}/{PROVENANCE_FILE}": stored.encode(),
        f"{wheel.dist_info}/{SBOM_FILE}": sbom,
    }
