"""The compilers of a build: a locked set from conda-forge, or the machine's or image's own."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.environments import conda, libstdcxx
from wheelfactory.environments.sandbox import ROOT, Sandbox
from wheelfactory.errors import InputError
from wheelfactory.spec.target import Target

CUDA_PACKAGES = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-driver-dev")
BINUTILS = ("ar", "as", "c++filt", "ld", "nm", "objcopy", "objdump", "ranlib", "readelf", "strip")
SYSROOTS = ("2.17", "2.28", "2.34", "2.39")
FIND_SYSTEM = (
    "command -v gcc || echo; command -v g++ || echo; "
    'for each in "$CUDA_HOME/bin/nvcc" /usr/local/cuda/bin/nvcc "$(command -v nvcc)"; '
    'do [ -x "$each" ] && readlink -f "$each" && exit; done; echo'
)


@dataclass(frozen=True)
class Toolchain:
    """Paths are as the box sees them."""

    tools: dict[str, str]  # cc, c++ and, with CUDA, nvcc.
    versions: dict[str, str]
    identity: str  # Changes whenever a compiler does.
    seeded: bool  # Whether nvcc has --frandom-seed.
    cuda: Path | None  # Holds include/ and lib/.
    prefix: Path | None = None  # conda's, on this machine.
    pins: tuple[str, ...] = ()


def conda_specs(target: Target, gcc: str, extra: Sequence[str]) -> list[str]:
    subdir = conda.SUBDIRS[target.machine]
    sysroot = max((v for v in SYSROOTS if v <= min(target.glibc or "2.28", "2.28")), default="2.17")
    specs = [f"gxx_impl_{subdir}={gcc}", f"sysroot_{subdir}={sysroot}", "ninja", "make", *extra]
    return specs + ([f"cuda-version={target.cuda}", *CUDA_PACKAGES] if target.cuda else [])


def from_conda(sandbox: Sandbox, target: Target, specs: Sequence[str]) -> Toolchain:
    prefix = conda.prefix(
        specs, target.machine, sandbox.cache, seen_at=ROOT / "toolchain", adapt=_adapt
    )
    inside = sandbox.mount("toolchain", prefix.path)
    triple = f"{target.machine}-conda-linux-gnu"
    (sandbox.folder / "bin").mkdir(exist_ok=True)
    for name in BINUTILS:
        (sandbox.folder / "bin" / name).symlink_to(inside / f"bin/{triple}-{name}")
    tools = {"cc": f"{inside}/bin/{triple}-gcc", "c++": f"{inside}/bin/{triple}-g++"}
    toolkit = next(prefix.path.glob("targets/*"), None) if target.cuda else None
    tools |= {"nvcc": f"{inside}/bin/nvcc"} if toolkit else {}
    cuda = inside / toolkit.relative_to(prefix.path) if toolkit else None
    versions, seeded = _examine(sandbox, tools, target)
    # Tools that were installed beside the compilers do not change what these make.
    compilers = [pin for pin in prefix.pins if re.match("g(cc|xx)|binutils|sysroot|cuda-nv", pin)]
    return Toolchain(
        tools, versions, files.digest(compilers), seeded, cuda, prefix.path, prefix.pins
    )


def from_system(sandbox: Sandbox, target: Target) -> Toolchain:
    env = {}
    if not sandbox.executor.engine and target.cuda:
        on_path = Path(shutil.which("nvcc") or "/").resolve().parent.parent
        homes = [Path(os.environ.get("CUDA_HOME", "/")), Path("/usr/local/cuda"), on_path]
        if home := next((each.resolve() for each in homes if (each / "bin/nvcc").exists()), None):
            env["CUDA_HOME"] = str(home)
            sandbox.share(home)
    cc, cxx, nvcc = [*sandbox.run(["/bin/sh", "-c", FIND_SYSTEM], env).stdout.split("\n"), "", ""][
        :3
    ]
    tools = {"cc": cc, "c++": cxx} | ({"nvcc": nvcc} if target.cuda else {})
    if missing := [name for name, path in tools.items() if not path]:
        raise InputError(
            f"{sandbox.executor.image or 'this machine'} has no {' and no '.join(missing)}",
            "Install it, or leave out --toolchain system to use compilers from conda-forge.",
        )
    versions, seeded = _examine(sandbox, tools, target)
    backends = '"$@" "$("$2" -print-prog-name=cc1plus)" "$(command -v as)"'
    sums = sandbox.run(["/bin/sh", "-c", f"cksum {backends}", "sh", *tools.values()], {}).stdout
    cuda = Path(nvcc).parent.parent if target.cuda else None
    return Toolchain(tools, versions, files.digest([versions, sums]), seeded, cuda)


def _adapt(prefix: Path) -> None:
    for specs in prefix.glob("lib/gcc/*/*/specs"):  # They write the prefix into every RPATH.
        files.write(specs, re.sub(r"-rpath [^\s}]+", "", specs.read_text()))
    libstdcxx.lower_floor(prefix)


def _examine(
    sandbox: Sandbox, tools: dict[str, str], target: Target
) -> tuple[dict[str, str], bool]:
    """The compilers' versions. What nvcc cannot do is refused now, not after the first file."""
    script = '"$1" -dumpfullversion; [ -z "$2" ] || { "$2" -V; "$2" --list-gpu-code; "$2" -h; }'
    done = sandbox.run(["/bin/sh", "-c", script, "sh", tools["c++"], tools.get("nvcc", "")], {})
    if done.returncode or not done.stdout:
        raise InputError(
            f"the compilers do not run in {sandbox.executor.image or 'the sandbox'}: {done.stderr}",
            "A base image needs /bin/sh and glibc 2.28 or newer.",
        )
    versions = {"gcc": done.stdout.split()[0]}
    if found := re.search(r"release (\d+\.\d+), V(\S+)", done.stdout):
        versions["nvcc"] = found[2]
        if found[1] != target.cuda:
            fix = f"Pass --cuda {found[1]}, or leave out --toolchain system."
            raise InputError(f"CUDA {target.cuda} was asked for, and nvcc is {found[2]}", fix)
        known = re.findall(r"(?m)^sm_(\d+)$", done.stdout)
        if unknown := [arch.name for arch in target.gpu_archs if str(arch.number) not in known]:
            fix = f"It knows {', '.join(known)}. Change --arch or --cuda."
            raise InputError(f"nvcc {found[2]} cannot compile for {', '.join(unknown)}", fix)
    return versions, "--frandom-seed" in done.stdout
