"""The settings of the compiler wrapper, which it reads from build.json."""

from typing import Any

from packaging.version import Version

from wheelfactory.compiler.setup import cccl, shim_headers
from wheelfactory.compiler.setup.cuda_home import wheel_folders
from wheelfactory.compiler.stand_ins import cpu_stand_in
from wheelfactory.environments.compilers.toolchain import Toolchain
from wheelfactory.environments.confinement.sandbox import ROOT, Sandbox
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.targets.target import Target, cuda_major

# A shorter text, such as that of a .cu file without a framework, compiles before it is pruned.
PRUNE_FROM = 2 * 2**20
# From here on, ptxas takes seconds. So it gets threads, and the host code does not wait for it.
LONG_PTX_FROM = 2**20
PYTHON_FLAGS = (
    *("{}/include", "{}/compiler_compat", "{}/share/python_compiler_compat"),
    *("-L{}/lib", "-Wl,-rpath-link,{}/lib", "-Wl,-rpath,{}/lib"),
)


def launcher_config(
    build: Build, sandbox: Sandbox, tools: Toolchain, plain: bool
) -> dict[str, Any]:
    """The content of build.json, which everything in `inside` reads."""
    root, config, target = sandbox.root, build.config, build.target
    version = f"python{target.python}"
    pythons = [root / "python"]
    if not sandbox.can_mount and (mount := sandbox.mounts.get(root / "python")):
        pythons.append(mount[0])  # Its own settings name its real path.
    prefix = [root / "toolchain"] if tools.prefix else []
    toolkit = [root / "cuda"] if tools.cuda else []
    if target.archs and config.arch_mode == "replace":  # In the others, lists differ by file.
        package = [build.recipe.name, config.distribution, config.subdirectory]
        cccl.write_headers(sandbox.folder / "cccl", package)
    is_cuda_13_or_later = int(cuda_major(target.cuda)) >= 13 if target.cuda else False
    shims = build.provenance.shims
    replace_flags = {old: new for shim in shims for old, new in shim.replace_flags.items()}
    options = " ".join(f"--option {key}={value}" for key, value in build.provenance.options.items())
    return {
        "root": str(root),
        "source": str(root / "src"),
        "subdirectory": config.subdirectory,
        "config_settings": {key: build.fill(value) for key, value in config.config_settings.items()}
        | build.provenance.config_settings,
        "project_requires": config.project_requires,
        "confined": sandbox.confinement != "none",
        "writable": [f"{place}/" for place, (_, can_write) in sandbox.mounts.items() if can_write],
        "real_paths": _real_paths(sandbox),
        "plain": plain,
        "prune_from": PRUNE_FROM,
        "long_ptx_from": LONG_PTX_FROM,
        # Kernels that we only guessed at may never be compiled, which a rehearsal shows at once.
        "rehearse": build.drafted and build.provenance.expect.gpu_code,
        "tools": tools.tools,
        "programs": str(root / "programs"),
        "python": str(root / "env/bin/python"),
        "path": [str(each / "bin") for each in (root, root / "env", *toolkit, *prefix)],
        "paths": [
            (f"{root}/env/lib/{version}/site-packages", f"{root}/site"),
            *((f"{base}/include/{version}", f"{root}/include") for base in pythons),
        ],
        # conda's Python would offer its own zlib, OpenSSL, libstdc++ and linker to the project.
        "drop_flags": [flag.format(base) for base in pythons for flag in PYTHON_FLAGS],
        "include": [
            *(f"{each}/include" for each in (*toolkit, *prefix)),
            *wheel_folders(sandbox, "include"),
            *map(str, supplier.headers if (supplier := sandbox.executor.supplier) else ()),
        ],
        "library": [
            *(f"{each}/{name}" for each in toolkit for name in ("lib", "lib/stubs")),
            f"{root}/links",
        ],
        "shim_flags": shim_headers.write(shims, sandbox.folder / "shims", root / "shims"),
        "replace_flags": replace_flags | config.replace_flags,
        "replace_torch_flags": _torch_replacements(target),
        "defines": build.defines(),
        "archs": target.archs,
        "arch_mode": config.arch_mode,
        "debug_info": build.provenance.expect.debug_info,
        "compress": is_cuda_13_or_later,
        "split_ptxas": is_cuda_13_or_later,
        "seeded": tools.seeded,
        "native_cpu": cpu_stand_in.wants_this_cpu(build),
        "leave_out": build.left_out(),
        "left_out_functions": _left_out_functions(build),
        "left_out_message": f"this {build.recipe.name} wheel was built with {options}, which left "
        "out the kernel {function}. Install a wheel built with that option widened or without it.",
    }


def _left_out_functions(build: Build) -> str | None:
    """Return the recipe's pattern, unless its options could leave files out and leave none out.

    A function that is missing is then a fault, which no stand-in may hide.
    """
    can_leave_out = any(option.leaves_out for option in build.recipe.options.values())
    return build.config.left_out_functions if build.left_out() or not can_leave_out else None


def _real_paths(sandbox: Sandbox) -> list[tuple[str, str]]:
    """Pair each folder that a compiler may name with its fixed path, if nothing is mounted."""
    if sandbox.can_mount:
        return []
    paths = []
    for name in ("toolchain", "include", "python"):
        if mount := sandbox.mounts.get(sandbox.root / name):
            paths.append((str(mount[0]), str(ROOT / name)))
    return [*paths, (str(sandbox.root), str(ROOT))]


def _torch_replacements(target: Target) -> dict[str, str]:
    """Replace C++17, which most projects ask for and torch refuses from 2.14 on."""
    torch = target.framework("torch")
    if torch and Version(torch.version).release >= (2, 14):
        return {"-std=c++17": "-std=c++20"}
    return {}
