"""NumPy's C API: which versions of NumPy the binaries that use it can be loaded beside.

What is compiled against 1.x does not work with 2.x. What is compiled against 2.x works back to the
version that it targets, which by default is a few years older than its headers.
"""

import mmap
import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelfactory.wheels.abi.compile_facts import CompileFacts
from wheelfactory.wheels.reading.binaries import Binary

NAME = "numpy"
# It has the layout of arrays and types. Headers such as npy_math.h tie a binary to nothing.
LAYOUTS = re.compile(r"numpy/(_?core)/include/numpy/ndarraytypes\.h")
# Messages of `import_array`, which every binary that calls NumPy's functions holds.
IMPORTS_API = b"_ARRAY_API is not PyCapsule object"
TARGET = re.compile(rb"against NumPy C-API version 0x%x \(NumPy (\d+\.\d+)\)")
MODULE_OF_1 = b"numpy.core._multiarray_umath"
MODULE_OF_2 = b"numpy._core._multiarray_umath"


def requirement(
    binaries: Sequence[Binary], stated: Sequence[Requirement], facts: CompileFacts | None = None
) -> str | None:
    """The NumPy that the binaries need, or None if they do not use its C API.

    `stated` is what the wheel requires already. Without `facts`, only the binaries are asked.
    """
    own = [binary for binary in binaries if not binary.is_bundled]
    imported = [found for binary in own if (found := _imported_api(binary))]
    majors = {major for major, _ in imported}
    floors = [floor for _, floor in imported if floor]
    # Accessors such as PyArray_ITEMSIZE are inline, and leave no message behind.
    for header in (facts.headers or ()) if facts and own else ():
        if found_header := LAYOUTS.fullmatch(header):
            majors.add(1 if found_header[1] == "core" else 2)
    if not majors:
        return None

    installed = Version(facts.versions[NAME]) if facts and NAME in facts.versions else None
    if installed and min(majors) == 2:
        majors = {max(2, installed.major)}
    ceiling = min(majors) + 1
    if installed and not floors and installed.major < ceiling:
        # Nothing tells what it targets. The project's word for an older NumPy then stands.
        limits = [each.specifier for each in stated if canonicalize_name(each.name) == NAME]
        if all(limit.contains(installed, prereleases=True) for limit in limits):
            floors.append(Version(f"{installed.major}.{installed.minor}"))
    return f"{NAME}>={max(floors)},<{ceiling}" if floors else f"{NAME}<{ceiling}"


def _imported_api(binary: Binary) -> tuple[int, Version | None] | None:
    """The major version that it was compiled against and, from 2.0 on, the oldest that it takes."""
    # Searching takes time, and only what calls Python's C API can import NumPy's.
    if "PyCapsule_GetPointer" not in binary.symbols.undefined:
        return None
    with binary.file.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        if data.find(IMPORTS_API) < 0:
            return None
        if data.find(MODULE_OF_2) >= 0:
            targets = [Version(text.decode()) for text in TARGET.findall(data)]
            return 2, max(targets, default=None)
        return (1, None) if data.find(MODULE_OF_1) >= 0 else None
