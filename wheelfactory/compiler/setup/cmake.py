"""What CMake is told: where packages are, and the arguments in CMAKE_ARGS."""

import shlex

from wheelfactory.compiler.setup.cuda_home import link_all, wheel_folders
from wheelfactory.environments.confinement.sandbox import Sandbox
from wheelfactory.errors import InputError
from wheelfactory.spec.builds.build import Build

# It runs the next cmake on PATH, and adds the arguments where that configures without them.
WRAPPER = """
cmake=$(PATH=${PATH##*"${0%/*}":}; command -v cmake) || { echo "cmake: not found" >&2; exit 127; }
case " $* " in
  " -E "* | *" -P "* | " --build "* | " --install "* | " --version "*) exec "$cmake" "$@" ;;
  *@LAST@*) exec "$cmake" "$@" ;;
esac
exec "$cmake" "$@" @ALL@
"""


def pass_arguments(sandbox: Sandbox, text: str) -> None:
    """Give CMAKE_ARGS to every CMake. scikit-build reads it, but many a setup.py does not."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(
            f"CMAKE_ARGS cannot be read: {error}", "Quote it as for a shell."
        ) from None
    if words:
        start, _, end = WRAPPER.partition("@LAST@")
        sandbox.write_script(
            "bin/cmake", start + shlex.quote(words[-1]) + end.replace("@ALL@", shlex.join(words))
        )


def search_paths(build: Build, sandbox: Sandbox) -> dict[str, str]:
    """Tell CMake and pkg-config where Python's packages and conda's are.

    No prefix has a `bin`, or CMake would find the real nvcc there before our wrapper.
    """
    root = sandbox.root
    found = [*sandbox.folder.glob("site/*/share/cmake"), *sandbox.folder.glob("site/*/cmake")]
    paths = {
        "CMAKE_PREFIX_PATH": [
            str(root / each.relative_to(sandbox.folder)) for each in sorted(found)
        ],
        "CMAKE_LIBRARY_PATH": [f"{root}/links"],
        "CMAKE_INCLUDE_PATH": wheel_folders(sandbox, "include"),
    }
    if supplier := sandbox.executor.supplier:
        paths["CMAKE_PREFIX_PATH"] += map(str, supplier.cmake)
        # `cuda` has the image's cuDNN without the rest of /usr/include, which is for another glibc.
        paths["CMAKE_INCLUDE_PATH"] += [f"{root}/cuda/include", *map(str, supplier.headers)]
    if root / "python" in sandbox.mounts:
        # For the old FindPythonLibs. Python's own folders would also offer its zlib and OpenSSL.
        library = f"libpython{build.target.python}.so"
        link_all(sandbox.folder / "links", [(library, root / "python/lib" / library)])
        paths["CMAKE_INCLUDE_PATH"].append(f"{root}/include")
    if build.config.conda_packages or build.supplied.conda:
        prefix = root / "toolchain"
        paths["CMAKE_PREFIX_PATH"] += [f"{prefix}/lib/cmake", f"{prefix}/share"]
        paths["CMAKE_LIBRARY_PATH"].append(f"{prefix}/lib")
        paths["CMAKE_INCLUDE_PATH"].append(f"{prefix}/include")
        paths["PKG_CONFIG_PATH"] = [f"{prefix}/lib/pkgconfig", f"{prefix}/share/pkgconfig"]
    return {name: ":".join(folders) for name, folders in paths.items() if folders}
