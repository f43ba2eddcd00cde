"""Run arm64 programs in an x86-64 sandbox with qemu's user mode. It needs no root and no binfmt."""

import json
import shlex
import shutil
from pathlib import Path

from wheelfactory.cache import Cache
from wheelfactory.environments import conda, inside
from wheelfactory.environments.confinement.sandbox import Sandbox
from wheelfactory.errors import BuildError, InputError
from wheelfactory.process import run

HOST, GUEST = "x86_64", "aarch64"
TRIPLE = f"{GUEST}-conda-linux-gnu"
# The newest glibc that packages are chosen for. Whether a wheel needs it is read from its symbols.
SPECS = (f"qemu-execve-{GUEST}", f"sysroot_linux-{GUEST}=2.39", f"gcc_impl_linux-{GUEST}")
SYSTEM_LIBRARIES = {  # What manylinux promises beside glibc, and the packages that have it.
    "libstdc++.so.6": "libstdcxx",
    "libgcc_s.so.1": "libgcc",
    "libatomic.so.1": "libgcc",
    "libz.so.1": "libzlib",
}
CPU = "neoverse-n1"  # An early server core, so that nothing depends on a later one's features.
NATIVE_PRELOAD = "emulation/native.so"
MARK = "WHEELFACTORY_EMULATED"  # A variable that is set for every emulated program.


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


def wrap(sandbox: Sandbox, name: str, program: Path) -> None:
    """Make a script that native programs can run in the place of an arm64 `program`."""
    command = [_install(sandbox), "-0", sandbox.root / name, program]
    sandbox.write_script(name, f'exec {shlex.join(map(str, command))} "$@"')


def disguise_native_programs(sandbox: Sandbox, native_cc: str) -> None:
    """Make the sandbox's shells and build tools see arm64, and able to start its programs."""
    _install(sandbox)
    source, library = sandbox.root / "emulation/foreign_machine.c", sandbox.root / NATIVE_PRELOAD
    compiling = sandbox.twin("compiling-preload")
    compiling.writable("emulation")
    done = compiling.run([native_cc, source, *_preload_flags(sandbox), "-o", library], {})
    if done.returncode:
        raise BuildError(f"cannot prepare the cross build:\n{done.stderr.strip()}")
    sandbox.env["LD_PRELOAD"] = str(library)


def compile_bytecode_natively(sandbox: Sandbox, native_python: Path) -> None:
    site, module = sandbox.folder / "site", "_wheelfactory_bytecode"
    shutil.copy(Path(inside.__file__).with_name("native_bytecode.py"), site / f"{module}.py")
    line = f"import {module}; {module}.install({str(native_python)!r})\n"
    (site / "0-wheelfactory.pth").write_text(line)  # They are read in the order of their names.


def _install(sandbox: Sandbox) -> Path:
    """Put qemu in the sandbox, once. Returns the script that starts it."""
    if (sandbox.folder / "emulation/run").exists():
        return sandbox.root / "emulation/run"
    prefix = conda.prefix(SPECS, HOST, sandbox.cache)
    tools = sandbox.mount("emulator", prefix.path)
    system = _guest_system(sandbox, prefix.path, tools)

    # This qemu has an -execve option for the same job, but that garbles a script's arguments.
    folder = sandbox.folder / "emulation"
    shutil.copy(Path(inside.__file__).with_name("foreign_machine.c"), folder)
    gcc = prefix.path / f"bin/{TRIPLE}-gcc"
    run([gcc, "foreign_machine.c", *_preload_flags(sandbox), "-o", "guest.so"], cwd=folder, env={})

    qemu = shlex.join([f"{tools}/bin/qemu-execve-{GUEST}", "-cpu", CPU, "-L", str(system)])
    preload = shlex.quote(f"LD_PRELOAD={sandbox.root}/emulation/guest.so")
    lines = [
        "unset LD_PRELOAD",
        f"export {MARK}={GUEST}",
        # A caller that sets the loader's variables itself, as the symbols check does, gets no more.
        f'[ -n "$QEMU_SET_ENV" ] || set -- -E {preload} "$@"',
        f'exec {qemu} "$@"',
    ]
    return sandbox.write_script("emulation/run", "\n".join(lines))


def _preload_flags(sandbox: Sandbox) -> list[str]:
    values = {
        "MACHINE": GUEST,
        "EMULATOR": f"{sandbox.root}/emulation/run",
        "NATIVE_PRELOAD": f"{sandbox.root}/{NATIVE_PRELOAD}",
    }
    defines = [f"-D{name}={json.dumps(value)}" for name, value in values.items()]
    return ["-shared", "-fPIC", "-O1", *defines, "-ldl"]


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
