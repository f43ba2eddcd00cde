"""Let what a build compiles find its libraries: a probe, a code generator, or its own module."""

from wheelfactory.compiler.setup.cuda_home import link_all, wheel_folders
from wheelfactory.environments.compilers.toolchain import Toolchain
from wheelfactory.environments.confinement.sandbox import Sandbox


def search_path(sandbox: Sandbox, tools: Toolchain) -> list[str]:
    """Return the folders for LD_LIBRARY_PATH."""
    entries = []
    if tools.prefix:
        # The system's own programs read that variable too, and must keep their own libraries.
        for path in tools.prefix.glob("lib/*.so*"):
            if path.name not in tools.system_libraries:
                entries.append((path.name, sandbox.root / "toolchain/lib" / path.name))
    folders = [*wheel_folders(sandbox, "lib"), str(sandbox.root / "loader")]
    if tools.cuda:
        # There is no driver. NVIDIA's stub loads in its place, and reports that there is no GPU.
        entries.append(("libcuda.so.1", sandbox.root / "cuda/lib/stubs/libcuda.so"))
        folders.append(str(sandbox.root / "cuda/lib"))
    link_all(sandbox.folder / "loader", entries)
    if sandbox.executor.engine and (supplier := sandbox.executor.supplier):
        folders += supplier.library_path  # The image's framework may not load without its own.
    return folders
