"""Run arm64 programs in an x86-64 sandbox with qemu's user mode. It needs no root and no binfmt."""

import shlex
import shutil
from pathlib import Path

from wheelfactory.cache import Cache
from wheelfactory.environments import conda, inside
from wheelfactory.environments.sandbox import Sandbox
from wheelfactory.errors import InputError

HOST, GUEST = "x86_64", "aarch64"
TRIPLE = f"{GUEST}-conda-linux-gnu"
# The newest glibc that packages are chosen for. Whether a wheel needs it is read from its symbols.
SPECS = (f"qemu-execve-{GUEST}", f"sysroot_linux-{GUEST}=2.39", f"binutils_impl_linux-{GUEST}")
SYSTEM_LIBRARIES = {  # What manylinux promises beside glibc, and the packages that have it.
    "libstdc++.so.6": "libstdcxx",
    "libgcc_s.so.1": "libgcc",
    "libatomic.so.1": "libgcc",
    "libz.so.1": "libzlib",
}
CPU = "neoverse-n1"  # An early server core, so that nothing depends on a later one's features.
PRELOAD = "emulation/foreign_machine.so"

# qemu hands every execve of an emulated program to this script, as: -0 NAME PROGRAM ARGUMENTS
DISPATCH = """\
name=$1
if [ "$1" = -0 ]; then name=$2; shift 2; fi
case $(/usr/bin/od -An -tx1 -N20 -w20 "$1" 2>/dev/null) in
  " 7f 45 4c 46 "*" b7 00") exec {qemu} -0 "$name" "$@" ;;  # ELF for arm64
esac
if [ -z "$LD_PRELOAD" ] && [ -f {preload} ]; then export LD_PRELOAD={preload}; fi
exec "$@"\
"""


def can_emulate(machine: str, on: str) -> bool:
    return (on, machine) == (HOST, GUEST)


def require(machine: str, on: str) -> None:
    if not can_emulate(machine, on):
        raise InputError(
            f"an {on} machine cannot build or check wheels for {machine}",
            f"Use an {machine} machine or Ray node.",
        )


def binutil(name: str, cache: Cache) -> Path:
    """A native `as`, `ld` or `strip` that handles arm64 files."""
    return conda.prefix(SPECS, HOST, cache).path / f"bin/{TRIPLE}-{name}"


def launcher(sandbox: Sandbox) -> Path:
    """The script that runs any program, arm64 or native, with the arguments that follow it."""
    return sandbox.root / "emulation/run"


def install(sandbox: Sandbox) -> Path:
    """Put the emulator in a sandbox, once. Returns `launcher`."""
    if (sandbox.folder / "emulation/run").exists():
        return launcher(sandbox)
    prefix = conda.prefix(SPECS, HOST, sandbox.cache)
    tools = sandbox.mount("emulator", prefix.path)
    system = _guest_system(sandbox, prefix.path, tools)
    qemu = [tools / f"bin/qemu-execve-{GUEST}", "-cpu", CPU, "-L", system]
    qemu += ["-execve", launcher(sandbox)]
    qemu += ["-U", "LD_PRELOAD"]  # It names a native library.
    body = DISPATCH.format(
        qemu=shlex.join(map(str, qemu)), preload=shlex.quote(str(sandbox.root / PRELOAD))
    )
    return sandbox.write_script("emulation/run", body)


def wrap(sandbox: Sandbox, name: str, program: Path) -> None:
    """Make a script that native programs can run in the place of an arm64 `program`."""
    command = [install(sandbox), "-0", sandbox.root / name, program]
    sandbox.write_script(name, f'exec {shlex.join(map(str, command))} "$@"')


def compile_bytecode_natively(sandbox: Sandbox, native_python: Path) -> None:
    site, module = sandbox.folder / "site", "_wheelfactory_bytecode"
    shutil.copy(Path(inside.__file__).with_name("native_bytecode.py"), site / f"{module}.py")
    line = f"import {module}; {module}.install({str(native_python)!r})\n"
    (site / "0-wheelfactory.pth").write_text(line)  # They are read in the order of their names.


def _guest_system(sandbox: Sandbox, prefix: Path, seen_at: Path) -> Path:
    """A root with only libraries. qemu looks there first for every path that a program opens."""
    root = sandbox.folder / "emulation/root"
    (root / "lib64").mkdir(parents=True)
    (root / "lib").symlink_to("lib64")
    glibc = f"{TRIPLE}/sysroot/lib64"
    for library in (prefix / glibc).glob("*.so.*"):
        (root / "lib64" / library.name).symlink_to(seen_at / glibc / library.name)
    others = conda.prefix(sorted(set(SYSTEM_LIBRARIES.values())), GUEST, sandbox.cache)
    others_seen_at = sandbox.mount("emulated-libraries", others.path)
    for soname in SYSTEM_LIBRARIES:
        (root / "lib64" / soname).symlink_to(others_seen_at / "lib" / soname)
    return sandbox.root / "emulation/root"
