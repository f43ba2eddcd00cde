"""Turn the wheel that a build backend made into the one that is shipped."""

import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from wheelfactory.spec.label import Label
from wheelfactory.spec.provenance import Provenance
from wheelfactory.spec.target import Target
from wheelfactory.wheels import manylinux, repair
from wheelfactory.wheels.archive import PROVENANCE_FILE, Wheel, read_wheel
from wheelfactory.wheels.binaries import Binary, unpack_binaries
from wheelfactory.wheels.relabel import Content, labelled_version, relabel
from wheelfactory.wheels.sbom import SBOM_FILE, make_sbom


def finish(
    raw_wheel: Path,
    out_dir: Path,
    label: Label,
    provenance: Provenance,
    *,
    library_path: Sequence[Path] = (),
) -> Path:
    """Label, requirements, provenance, search paths and platform tag, in a new file.

    Ordinary libraries that are found on `library_path` are bundled. Faults that cannot be repaired
    are left for verification to name. The raw wheel's order, times and umask leave no trace.
    """
    wheel, target = read_wheel(raw_wheel), provenance.target
    out_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", suffix=".partial", dir=out_dir) as scratch:
        wheel, binaries, stripped = _prepare(wheel, provenance, library_path, Path(scratch))
        relinked = repair.relink(binaries, target.cuda)
        return relabel(
            wheel,
            out_dir,
            label,
            platform=_platform(wheel, binaries, target),
            requirements=_requirements(wheel, provenance),
            changes={**stripped, **relinked, **_records(wheel, binaries, label, provenance)},
            compress=True,
        )


def _prepare(
    wheel: Wheel, provenance: Provenance, library_path: Sequence[Path], scratch: Path
) -> tuple[Wheel, Sequence[Binary], Mapping[str, Path]]:
    """Strip first, since `strip` can damage what patchelf has edited; then bundle."""
    expect, machine = provenance.expect, provenance.target.machine
    binaries = unpack_binaries(wheel, scratch / "raw")
    stripped = {} if expect.debug_info else repair.strip_debug_info(binaries)
    take, leave = repair.sort_libraries(binaries, machine, expect.external_libraries, library_path)
    if not take:
        return wheel, binaries, stripped
    changes = {**stripped, **repair.relink(binaries, provenance.target.cuda)}
    plain = relabel(wheel, scratch, Label(), platform=f"linux_{machine}", changes=changes)
    bundled = read_wheel(repair.bundle(plain, leave, library_path, scratch / "bundled"))
    return bundled, unpack_binaries(bundled, scratch / "repaired"), {}


def _platform(wheel: Wheel, binaries: Sequence[Binary], target: Target) -> str:
    if not binaries and wheel.platforms == ["any"]:
        return "any"
    return manylinux.platform_tag(binaries, target.machine, target.glibc)


def _requirements(wheel: Wheel, provenance: Provenance) -> list[str]:
    """What verification installs beside the wheel, a user's installer must install too."""
    ours = [framework.requirement for framework in provenance.target.frameworks]
    ours += provenance.expect.requires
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
