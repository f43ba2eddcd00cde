"""Make an x86-64 toolchain build for arm64, and its sandbox pass for an arm64 machine.

The compilers run natively. Build systems are not told of a cross build, because few projects
support one: `uname` says aarch64, and whatever arm64 program they start runs under qemu.
"""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.environments import conda
from wheelfactory.environments.compilers import stubs
from wheelfactory.environments.confinement import emulation
from wheelfactory.environments.confinement.sandbox import ROOT, Sandbox
from wheelfactory.environments.uv.installer import Installer
from wheelfactory.errors import InputError
from wheelfactory.spec.targets.target import Target

CUDA_TARGET = "targets/sbsa-linux"  # Where nvcc looks when its host compiler is for arm64.
LIBRARIES = "arm64"  # The folder of the prefix with the recipe's libraries, built for arm64.
ADVICE = "Build this one on an arm64 machine or Ray node."
OTHER_COMPILERS = re.compile(r"rust|go|go-cgo|gfortran|fortran-compiler|flang|clang|clangxx")
SYMPTOMS = {
    r"Exec format error|cannot execute binary file": "run an arm64 program in a way that qemu "
    "cannot follow",
    r"file in wrong format|skipping incompatible .*\n.*cannot find|Relocations in generic ELF": (
        "link an x86-64 library. Add its arm64 build with --conda if conda-forge has one"
    ),
    r"unknown value .native. for": "tune its code for this machine's processor",
}


def refuse_other_compilers(specs: Sequence[str]) -> None:
    """Refuse conda packages of compilers that a cross build cannot use.

    Only gcc and nvcc are set up for the target. Any other compiler would make x86-64 code.
    """
    if found := [name for name in map(_name, specs) if OTHER_COMPILERS.fullmatch(name)]:
        raise InputError(f"{', '.join(found)} cannot be used in a cross build", ADVICE)


def explain_failure(log: str) -> str | None:
    """What to do, if the log of a failed cross build shows that cross-compiling is the cause."""
    for pattern, attempt in SYMPTOMS.items():
        if re.search(pattern, log):
            return f"This is a cross build, and the project tried to {attempt}. {ADVICE}"
    return None


def complete(prefix: Path, target: Target, extra: Sequence[str], cache: Cache) -> None:
    """Add to a new prefix what arm64 code links against. `extra` are the recipe's packages."""
    packages = [json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json")]
    named = set(map(_name, extra))
    # One with headers is a library. The others are tools, or belong to the CUDA toolkit.
    libraries = [
        f"{each['name']}={each['version']}"
        for each in packages
        if each["name"] in named and any(path.startswith("include/") for path in each["files"])
    ]
    if libraries:
        _add_libraries(prefix, sorted(libraries), cache)
    if target.cuda:
        version = next(each["version"] for each in packages if each["name"] == "cuda-cudart-dev")
        _add_cuda(prefix, target, version, cache)


def disguise(sandbox: Sandbox, native_cc: str, toolchain: Path) -> None:
    """Set the variables that every later command of the sandbox gets."""
    emulation.disguise_native_programs(sandbox, native_cc)
    # CMake would find the libraries of the tools themselves, and of this machine.
    native = [toolchain / "lib", "/usr/local/lib", "/usr/lib64", "/usr/lib", "/lib64", "/lib"]
    (sandbox.folder / "emulation/toolchain.cmake").write_text(
        f"set(CMAKE_SYSTEM_IGNORE_PATH [[{';'.join(map(str, native))}]])\n"
        f"list(APPEND CMAKE_SYSTEM_PREFIX_PATH [[{toolchain / LIBRARIES}]])\n"
    )
    sandbox.env |= {
        "CMAKE_TOOLCHAIN_FILE": str(sandbox.root / "emulation/toolchain.cmake"),
        "PKG_CONFIG_LIBDIR": str(toolchain / LIBRARIES / "lib/pkgconfig"),
    }


def _name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec)[0]


def _add_libraries(prefix: Path, specs: Sequence[str], cache: Cache) -> None:
    """Their headers replace the x86-64 ones, and the cross gcc's own lib/ gets their libraries."""
    seen_at = ROOT / "toolchain" / LIBRARIES
    try:
        installed = conda.prefix(specs, emulation.GUEST, cache, seen_at=seen_at)
    except conda.NotOnCondaForge as error:
        raise InputError(error.cause, f"Name a version that it has for arm64. {ADVICE}") from None
    _link_tree(installed.path, prefix / LIBRARIES)
    files.remove(prefix / "include")
    (prefix / "include").symlink_to(f"{LIBRARIES}/include")
    searched = prefix / emulation.TRIPLE / "lib"
    for library in (prefix / LIBRARIES).glob("lib/lib*"):
        is_gccs_own = library.name.startswith(("libstdc++", "libgcc", "libgomp", "libatomic"))
        if not is_gccs_own and not (searched / library.name).exists():
            (searched / library.name).symlink_to(f"../../{LIBRARIES}/lib/{library.name}")


def _link_tree(source: Path, destination: Path) -> None:
    def link(file: str, copy: str) -> None:
        Path(copy).hardlink_to(file)

    shutil.copytree(source, destination, symlinks=True, copy_function=link)


def _add_cuda(prefix: Path, target: Target, version: str, cache: Cache) -> None:
    """The headers serve both machines. The runtime is NVIDIA's wheel, and the rest are stubs."""
    native, toolkit = prefix / "targets/x86_64-linux", prefix / CUDA_TARGET
    (toolkit / "lib/stubs").mkdir(parents=True)
    for name in ("bin", "include", "nvvm"):
        (toolkit / name).symlink_to(f"../{native.name}/{name}")
    wheel = "nvidia-cuda-runtime" + ("-cu12" if version.startswith("12.") else "")
    with cache.scratch() as site:
        Installer(target, cache).install([f"{wheel}=={version}"], site)
        for library in site.glob("nvidia/*/lib/lib*"):
            shutil.copy(library, toolkit / "lib")
    runtime = next(toolkit.glob("lib/libcudart.so.*")).name
    (toolkit / "lib/libcudart.so").symlink_to(runtime)
    # Before CUDA 12.9 the wheel lacks the two archives that nvcc and CMake always link.
    stand_ins = {"libcudart_static.a": f"INPUT(-l:{runtime})\n", "libcudadevrt.a": "!<arch>\n"}
    for name, text in stand_ins.items():
        if not (toolkit / "lib" / name).exists():
            (toolkit / "lib" / name).write_text(text)
    for library in (*native.glob("lib/lib*.so"), *native.glob("lib/stubs/lib*.so")):
        stub = toolkit / library.relative_to(native)
        if not stub.exists():
            stubs.translate(library, stub, cache)
