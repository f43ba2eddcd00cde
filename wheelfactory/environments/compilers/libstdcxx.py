"""Let a new gcc link wheels that load with the libstdc++ of manylinux_2_28.

gcc's own copy of the shared library is edited to offer only the symbol versions that the policy
allows. The linker then takes the few newer functions from the static library, as Red Hat's
compilers in the manylinux images do.
"""

import struct
from pathlib import Path
from typing import Any

NEWEST = {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11)}
HIDDEN = 0x8000


def lower_floor(prefix: Path, triple: str) -> None:
    """Make gcc link against only those libstdc++ symbols that the glibc floor allows.

    For the gcc of that target triple. A cross toolchain has another beside it.
    """
    found = prefix.glob("**/libstdc++.so")
    links = [path for path in found if triple in path.relative_to(prefix).parts]
    if not links:
        return
    floor = prefix / "lib/libstdc++-floor.so"
    library = min((link.resolve() for link in links), key=lambda path: path.name)
    floor.write_bytes(_without_new_versions(library))
    for link in links:
        link.unlink()
        link.write_text(f"GROUP(-l:{floor.name} -l:libstdc++.a)\n")
        (link.parent / floor.name).hardlink_to(floor)
    floor.unlink()


def _without_new_versions(library: Path) -> bytearray:
    """Of each symbol, make the newest allowed version the default, and hide the others."""
    from elftools.elf.elffile import ELFFile  # Slow to import.

    data = bytearray(library.read_bytes())
    with library.open("rb") as file:
        elf: Any = ELFFile(file)
        definitions = elf.get_section_by_name(".gnu.version_d").iter_versions()
        versions = {entry["vd_ndx"]: next(names).name for entry, names in definitions}
        table = elf.get_section_by_name(".gnu.version")["sh_offset"]
        names = [symbol.name for symbol in elf.get_section_by_name(".dynsym").iter_symbols()]
    best: dict[str, tuple[tuple[int, ...], int, int]] = {}  # Version, offset and index.
    demoted = set()
    for number, name in enumerate(names):
        offset = table + 2 * number
        [index] = struct.unpack_from("<H", data, offset)
        family, _, text = versions.get(index & ~HIDDEN, "").partition("_")
        if family not in NEWEST or not text.replace(".", "").isdigit():
            continue
        if (version := tuple(map(int, text.split(".")))) > NEWEST[family]:
            struct.pack_into("<H", data, offset, index | HIDDEN)
            if not index & HIDDEN:  # It was the symbol's default version.
                demoted.add(name)
        else:
            best[name] = max(best.get(name, ((), 0, 0)), (version, offset, index & ~HIDDEN))
    for name in demoted & best.keys():
        struct.pack_into("<H", data, *best[name][1:])
    return data
