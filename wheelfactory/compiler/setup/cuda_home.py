"""Show a build one CUDA toolkit, laid out as NVIDIA's installer would, with cuDNN and NCCL in it.

Its parts are the toolchain's compiler, NVIDIA's Python packages, and what the image that supplies
the framework has. CMake's modules and many a setup.py look for all of them under CUDA_HOME, and
nowhere else.
"""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from wheelfactory.environments.compilers.toolchain import Toolchain
from wheelfactory.environments.confinement.sandbox import Sandbox

TOOLKIT_PROGRAMS = ("ptxas", "nvlink", "fatbinary", "cuobjdump", "nvdisasm", "bin2c", "crt")


def wheel_folders(sandbox: Sandbox, name: str) -> list[str]:
    """List the `include` or `lib` folders of NVIDIA's Python packages, as the build sees them."""
    return [
        str(_inside(sandbox, path)) for path in sorted(sandbox.folder.glob(f"site/nvidia/*/{name}"))
    ]


def lay_out(sandbox: Sandbox, tools: Toolchain) -> None:
    """Make `links`, and `cuda` if the toolchain has one. `bin/nvcc` must be there already."""
    # NVIDIA's wheels have libnccl.so.2 but no libnccl.so, which -lnccl looks for.
    by_linker_name = [
        (f"{path.name.partition('.so.')[0]}.so", path)
        for path in _nvidia_files(sandbox, "lib")
        if ".so." in path.name
    ]
    link_all(sandbox.folder / "links", by_linker_name)
    if not tools.cuda:
        return

    home, programs = sandbox.folder / "cuda", Path(tools.tools["nvcc"]).parent
    link_all(home / "bin", [(name, programs / name) for name in TOOLKIT_PROGRAMS])
    (home / "bin/nvcc").hardlink_to(sandbox.folder / "bin/nvcc")
    link_all(home, [(name, programs.parent / name) for name in ("nvvm", "targets")])
    (home / "lib64").symlink_to("lib")
    if not tools.prefix:  # A toolkit that NVIDIA's installer made.
        link_all(home, [("include", tools.cuda / "include"), ("lib", tools.cuda / "lib64")])
        return

    toolkit = tools.prefix / tools.cuda.relative_to(sandbox.root / "toolchain")
    for name in ("include", "lib"):
        # The toolchain's own come first, since they fit its nvcc.
        entries = [(path.name, tools.cuda / name / path.name) for path in toolkit.glob(f"{name}/*")]
        entries += [(path.name, path) for path in _nvidia_files(sandbox, name)]
        link_all(home / name, entries)
    link_all(home / "lib", by_linker_name)


def _nvidia_files(sandbox: Sandbox, name: str) -> list[Path]:
    """List the `include` or `lib` files that were installed, then those of a supplier."""
    installed = sorted(sandbox.folder.glob(f"site/nvidia/*/{name}/*"))
    paths = [_inside(sandbox, path) for path in installed]
    if supplier := sandbox.executor.supplier:
        for path in supplier.nvidia[name]:
            # A local build sees a virtual environment, and not the rest of its machine.
            if sandbox.executor.engine or any(map(path.is_relative_to, supplier.sites)):
                paths.append(path)
    return paths


def link_all(folder: Path, entries: Iterable[tuple[str, Path]]) -> None:
    """Make a link for each name. Of two with one name, the first stays."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, target in entries:
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(target)


def _inside(sandbox: Sandbox, path: Path) -> Path:
    return sandbox.root / path.relative_to(sandbox.folder)
