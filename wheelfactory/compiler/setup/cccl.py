"""Name Thrust's and CUB's inline namespaces after the package, not after the list of architectures.

The list is there so that two libraries in one process never share CUB's choice of a kernel. But
torch's headers include Thrust, so one more architecture would change the text for every other one.
The package's name keeps libraries apart as well, provided that all its files have the same list.
"""

from pathlib import Path

from wheelfactory import files

HEADER = """#include_next <{path}>
#if defined({begin}) && {is_wanted}
#undef {begin}
#define WHEELFACTORY_PASTE_{library}(version) {library}_##version##_{suffix}
#define WHEELFACTORY_NAME_{library}(version) WHEELFACTORY_PASTE_{library}(version)
#define {begin} inline namespace WHEELFACTORY_NAME_{library}({library}_VERSION) {{
#endif
"""
# `is_wanted` is when the library itself opens such a namespace. A project may have turned it off.
LIBRARIES = (
    {
        "library": "THRUST",
        "path": "thrust/detail/config/namespace.h",
        "begin": "THRUST_DETAIL_ABI_NS_BEGIN",
        "is_wanted": "!defined(THRUST_DISABLE_ABI_NAMESPACE) && !defined(THRUST_WRAPPED_NAMESPACE)"
        " && THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA",
    },
    {
        "library": "CUB",
        "path": "cub/util_namespace.cuh",
        "begin": "CUB_DETAIL_MAGIC_NS_BEGIN",
        "is_wanted": "!defined(CUB_DISABLE_NAMESPACE_MAGIC) && !defined(CUB_WRAPPED_NAMESPACE)",
    },
)


def write_headers(folder: Path, package: object) -> None:
    """Write the headers that keep one package's CUB and Thrust symbols apart.

    `folder` goes first on nvcc's include path. `package` is whatever tells it from others.
    """
    suffix = f"W{files.digest(package)[:12]}"
    for library in LIBRARIES:
        files.write(folder / library["path"], HEADER.format(**library, suffix=suffix))
