"""Edit the binaries that need it: debug information, search paths, and libraries to bundle."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from wheelfactory import process
from wheelfactory.cache import Cache
from wheelfactory.environments.confinement import emulation
from wheelfactory.spec.targets.target import Target, host_machine
from wheelfactory.wheels.abi.rpath import wanted_rpath
from wheelfactory.wheels.reading import libraries, manylinux
from wheelfactory.wheels.reading.binaries import Binary, read_binary


def strip_debug_info(binaries: Sequence[Binary], cache: Cache | None) -> dict[str, Path]:
    """Strip binaries, and return those that changed. Verification reports a failure."""
    changed: dict[str, Path] = {}
    for binary in binaries:
        if binary.debug_info and not binary.is_bundled and (strip := _strip_for(binary, cache)):
            done = process.run([strip, "--strip-debug", binary.file], check=False)
            if not done.returncode:
                changed[binary.member] = binary.file
    return changed


def _strip_for(binary: Binary, cache: Cache | None) -> str | Path | None:
    if cache and emulation.can_emulate(binary.machine, on=host_machine()):
        return emulation.binutil("strip", cache)
    return shutil.which("strip")


def relink(
    binaries: Sequence[Binary], target: Target, openmp: PurePosixPath | None
) -> dict[str, Path]:
    """Set each search path, and unlink libpython. Returns the members that changed.

    `openmp` is the libgomp under site-packages to use, if there is one.
    """
    changed = {}
    for binary in binaries:
        edits = [["--remove-needed", n] for n in binary.needed if libraries.kind_of(n) == "Python"]
        more = []
        if openmp and libraries.OPENMP in binary.needed:
            more.append(openmp.parent)
            if openmp.name != libraries.OPENMP:
                edits.append(["--replace-needed", libraries.OPENMP, openmp.name])
        rpath = wanted_rpath(binary, binaries, target, more)
        if rpath and rpath != binary.rpath:
            # An RPATH, unlike a RUNPATH, wins over another CUDA on the user's LD_LIBRARY_PATH.
            edits.append(["--force-rpath", "--set-rpath", ":".join(rpath)])
        elif binary.rpath and not rpath:
            edits.append(["--remove-rpath"])
        for edit in edits:
            _patchelf(edit, binary)
            changed[binary.member] = binary.file
    return changed


def moved(binary: Binary, member: str) -> Binary:
    """Drop a moved binary's search path, which led from its old place."""
    _patchelf(["--remove-rpath"], binary)
    return replace(binary, member=member, rpath=())


def torch_openmp(target: Target, site: Path | None) -> PurePosixPath | None:
    """Find torch's own libgomp. Some releases give the file a hash, in one of two folders."""
    if not target.framework("torch"):
        return None
    for pattern in ("torch/lib/libgomp*.so*", "torch.libs/libgomp*.so*"):
        if site and (found := min(site.glob(pattern), default=None)):
            return PurePosixPath(found.relative_to(site))
    return PurePosixPath("torch/lib", libraries.OPENMP)


def sort_libraries(
    binaries: Sequence[Binary], machine: str, external: Sequence[str], library_path: Sequence[Path]
) -> tuple[set[str], set[str]]:
    """The sonames to bundle, with what those need in turn, and the sonames to leave out."""
    bundle: set[str] = set()
    leave = {binary.name for binary in binaries if not binary.installed}  # Lost on auditwheel.
    seen = {binary.name for binary in binaries}
    waiting = [name for binary in binaries for name in binary.needed]
    while waiting:
        if (name := waiting.pop()) in seen or manylinux.is_system_library(name, machine):
            continue
        seen.add(name)
        provided = libraries.kind_of(name) or libraries.matches(name, external)
        found = None if provided else _find(name, machine, library_path)
        (bundle if found else leave).add(name)
        waiting += found.needed if found else ()
    return bundle, leave


def bundle(wheel: Path, leave: set[str], library_path: Sequence[Path], out_dir: Path) -> Path:
    """Have auditwheel copy the libraries in under unique names, recompressing the wheel."""
    argv = [sys.executable, "-m", "auditwheel", "repair", "--no-update-tags", "-w", str(out_dir)]
    argv += [f"--ldpaths={os.pathsep.join(str(path.absolute()) for path in library_path)}"]
    argv += [f"--exclude={name}" for name in sorted(leave)]
    process.run([*argv, wheel], env=_tool_environment())
    return out_dir / wheel.name


def _find(soname: str, machine: str, library_path: Sequence[Path]) -> Binary | None:
    paths = (folder / soname for folder in library_path if "/" not in soname)
    found = (read_binary(path, soname) for path in paths if path.is_file())
    return next((binary for binary in found if binary and binary.machine == machine), None)


def _patchelf(edit: Sequence[str], binary: Binary) -> None:
    process.run(["patchelf", *edit, binary.file], env=_tool_environment())


def _tool_environment() -> dict[str, str]:
    """Put our own patchelf on PATH."""
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    return {"PATH": os.pathsep.join(folders), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
