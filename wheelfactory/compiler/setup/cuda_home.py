"""Show a build one CUDA toolkit, laid out as NVIDIA's installer would, with cuDNN and NCCL in it.

Its parts are the toolchain's compiler and NVIDIA's Python packages. CMake's modules and many a
setup.py look for all of them under CUDA_HOME, and nowhere else.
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
    libraries = sorted(sandbox.folder.glob("site/nvidia/*/lib/lib*"))
    # NVIDIA's wheels have libnccl.so.2 but no libnccl.so, which -lnccl looks for.
    by_linker_name = [
        (f"{path.name.partition('.so.')[0]}.so", _inside(sandbox, path))
        for path in libraries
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
        of_wheels = sorted(sandbox.folder.glob(f"site/nvidia/*/{name}/*"))
        entries += [(path.name, _inside(sandbox, path)) for path in of_wheels]
        link_all(home / name, entries)
    link_all(home / "lib", by_linker_name)


def link_all(folder: Path, entries: Iterable[tuple[str, Path]]) -> None:
    """Make a link for each name. Of two with one name, the first stays."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, target in entries:
        with contextlib.suppress(FileExistsError):
            (folder / name).symlink_to(target)


def _inside(sandbox: Sandbox, path: Path) -> Path:
    return sandbox.root / path.relative_to(sandbox.folder)
