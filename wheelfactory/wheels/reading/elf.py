"""Facts of an ELF file that pyelftools gives too slowly, or not at all."""

import re
import struct
from dataclasses import dataclass, field
from typing import Any

SYMBOL = struct.Struct("<IBxH16x")  # Name, binding and type, section.
RELOCATION = struct.Struct("<QQq")  # Address, type, addend.
WEAK = 2
EXECUTE = 1
X86_ISA_NEEDED = ("GNU_PROPERTY_X86_ISA_1_NEEDED", 0xC0008002)

SETS_FAST_MATH = {
    # stmxcsr, or $0x8040, ldmxcsr, ret; perhaps after endbr64.
    "EM_X86_64": re.compile(
        rb"(?s)(\xf3\x0f\x1e\xfa)?\x0f\xae\x5c\x24.\x81\x4c\x24.\x40\x80\0\0\x0f\xae\x54\x24.\xc3"
    ),
    # mov $0x1000000, msr fpcr, ret; perhaps after bti.
    "EM_AARCH64": re.compile(
        rb"(?s)(.\x24\x03\xd5)?.\x20\xa0[\x52\xd2].\x44\x1b\xd5\xc0\x03\x5f\xd6"
    ),
}
"""The whole of the constructor in gcc's crtfastmath.o. A stripped file has lost its name."""


@dataclass(frozen=True)
class Symbols:
    """The symbols of the dynamic table."""

    defined: frozenset[str] = frozenset()
    undefined: dict[str, str] = field(default_factory=dict)  # To the version asked for, if any.
    weak: frozenset[str] = frozenset()  # The undefined ones that it can do without.

    @property
    def required(self) -> set[str]:
        return self.undefined.keys() - self.weak


def section(elf: Any, kind: str) -> Any:
    return next(elf.iter_sections(kind), None)


def versions_needed(elf: Any) -> dict[str, dict[int, str]]:
    """Map each library to the symbol versions that are asked of it, by their index."""
    table = section(elf, "SHT_GNU_verneed")
    return {
        need.name: {version["vna_other"]: version.name for version in versions}
        for need, versions in (table.iter_versions() if table else ())
    }


def read_symbols(elf: Any) -> Symbols:
    """Read a 64-bit, little-endian file's symbols. pyelftools would take seconds."""
    if not (table := section(elf, "SHT_DYNSYM")):
        return Symbols()
    names = table.stringtable.data()
    versions: dict[int, str] = {}
    for asked in versions_needed(elf).values():
        versions |= asked
    index_table = section(elf, "SHT_GNU_versym")
    indexes = index_table.data() if index_table else b""
    defined, undefined, weak = set(), {}, set()
    for number, (start, kind, home) in enumerate(SYMBOL.iter_unpack(table.data())):
        if not (name := names[start : names.index(b"\0", start)].decode(errors="replace")):
            continue
        if home:
            defined.add(name)
            continue
        index = int.from_bytes(indexes[2 * number : 2 * number + 2], "little")
        undefined[name] = versions.get(index, "")
        if kind >> 4 == WEAK:
            weak.add(name)
    return Symbols(frozenset(defined), undefined, frozenset(weak))


def has_executable_stack(elf: Any) -> bool:
    if header := next(elf.iter_segments("PT_GNU_STACK"), None):
        return bool(header["p_flags"] & EXECUTE)
    return bool(elf["e_machine"] == "EM_X86_64")  # glibc's default, where nothing is said.


def interpreter(elf: Any) -> str:
    """The dynamic loader that a program names."""
    header = next(elf.iter_segments("PT_INTERP"), None)
    return str(header.get_interp_name()) if header else ""


def x86_level(elf: Any) -> int:
    """The N of x86-64-vN that the file's notes say it needs. Most files have no such note."""
    levels = 1
    notes = elf.get_section_by_name(".note.gnu.property")
    if not notes or elf["e_machine"] != "EM_X86_64":
        return levels
    for note in notes.iter_notes():
        for entry in note["n_desc"]:
            if entry["pr_type"] in X86_ISA_NEEDED:
                bits = entry["pr_data"]
                levels |= bits if isinstance(bits, int) else int.from_bytes(bits, "little")
    return levels.bit_length()


def sets_fast_math(elf: Any) -> bool:
    """Whether loading the file makes the processor flush subnormal numbers to zero."""
    if not (pattern := SETS_FAST_MATH.get(elf["e_machine"])):
        return False
    for address in _constructors(elf):
        for offset in elf.address_offsets(address):
            elf.stream.seek(offset)
            if pattern.match(elf.stream.read(32)):
                return True
    return False


def _constructors(elf: Any) -> list[int]:
    """List constructors, from the array as GNU ld writes it, or lld's relocations."""
    if not (array := section(elf, "SHT_INIT_ARRAY")):
        return []
    addresses = [address for (address,) in struct.iter_unpack("<Q", array.data())]
    relocations = elf.get_section_by_name(".rela.dyn")
    if all(addresses) or not relocations:
        return addresses
    slots = range(array["sh_addr"], array["sh_addr"] + array["sh_size"])
    entries = RELOCATION.iter_unpack(relocations.data())
    return [*addresses, *(addend for slot, _, addend in entries if slot in slots)]
