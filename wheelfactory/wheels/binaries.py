"""A wheel's compiled files: what they link, where they look for it, and their GPU code."""

import functools
import mmap
import operator
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from elftools.elf.elffile import ELFFile

from wheelfactory.errors import InputError
from wheelfactory.wheels.archive import Wheel, installed_path, open_zip
from wheelfactory.wheels.fatbin import GpuCode, read_fatbin

MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64"}
DEVICES = ("EM_CUDA", "EM_AMDGPU", "EM_BPF")


@dataclass(frozen=True)
class Binary:
    """A shared library or a program."""

    member: str
    file: Path  # An unpacked copy.
    machine: str
    is_program: bool = False
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    versions: dict[str, tuple[str, ...]] = field(default_factory=dict)  # By the library asked.
    module: str | None = None  # The name to import, for an extension module.
    debug_info: bool = False
    gpu_code: GpuCode = GpuCode()  # noqa: RUF009

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name

    @property
    def installed(self) -> PurePosixPath | None:
        return installed_path(self.member)

    @property
    def is_bundled(self) -> bool:
        """Whether auditwheel copied it in from the builder's system."""
        return self.member.split("/")[0].endswith(".libs")

    def undefined_symbols(self) -> dict[str, str]:
        """Each with the version that it asks for, if any. Slow: for explaining a fault."""
        with self.file.open("rb") as stream:
            elf = ELFFile(stream)
            names = {aux["vna_other"]: aux.name for _, auxes in _needs(elf) for aux in auxes}
            indexes = _section(elf, "SHT_GNU_versym")
            table = _section(elf, "SHT_DYNSYM")
            return {
                symbol.name: names.get(indexes.get_symbol(number)["ndx"], "") if indexes else ""
                for number, symbol in enumerate(table.iter_symbols() if table else ())
                if symbol.name and symbol["st_shndx"] == "SHN_UNDEF"
            }


def unpack_binaries(wheel: Wheel, folder: Path) -> tuple[Binary, ...]:
    """Copy the ELF members, and no others, into `folder` and read them."""
    unpacked = []
    with open_zip(wheel.path) as archive:
        for member in sorted(wheel.members):
            with archive.open(member) as source:
                if (magic := source.read(4)) == b"\x7fELF":
                    (folder / member).parent.mkdir(parents=True, exist_ok=True)
                    with (folder / member).open("wb") as copy:
                        copy.write(magic)
                        shutil.copyfileobj(source, copy, 2**20)
                    unpacked.append(member)
    return tuple(filter(None, (read_binary(folder / member, member) for member in unpacked)))


def read_binary(file: Path, member: str) -> Binary | None:
    """None for what the host does not load: object files, and code for a device."""
    try:
        with file.open("rb") as stream:
            elf = ELFFile(stream)
            if elf["e_type"] not in ("ET_DYN", "ET_EXEC") or elf["e_machine"] in DEVICES:
                return None
            return _describe(elf, file, member)
    except Exception as error:  # pyelftools lets any type of exception out of a damaged file.
        raise InputError(
            f"the binary {member} is damaged: {error}", "Build the wheel again."
        ) from error


def gpu_code_of(binaries: Iterable[Binary]) -> GpuCode:
    """Of the package's own binaries: a bundled library's kernels do not stand in for them."""
    own = (binary.gpu_code for binary in binaries if not binary.is_bundled)
    return functools.reduce(operator.or_, own, GpuCode())


def _describe(elf: Any, file: Path, member: str) -> Binary:
    if any(each["p_offset"] + each["p_filesz"] > elf.stream_len for each in elf.iter_segments()):
        raise ValueError("it is cut short")
    tags = [tag for segment in elf.iter_segments("PT_DYNAMIC") for tag in segment.iter_tags()]
    if tags and not _section(elf, "SHT_DYNSYM"):
        raise ValueError("its section headers are gone, so what it needs cannot be read")

    def strings(key: str) -> tuple[str, ...]:
        return tuple(getattr(tag, key) for tag in tags if hasattr(tag, key))

    paths = filter(None, strings("rpath") + strings("runpath"))
    return Binary(
        member,
        file,
        MACHINES.get(elf["e_machine"], str(elf["e_machine"])),
        is_program=elf["e_type"] == "ET_EXEC" or any(map(_marks_program, tags)),
        soname="".join(strings("soname")),
        needed=strings("needed"),
        rpath=tuple(entry for path in paths for entry in path.split(":")),
        versions={need.name: tuple(aux.name for aux in auxes) for need, auxes in _needs(elf)},
        module=_module(elf, member),
        debug_info=any(map(elf.has_section, (".debug_info", ".zdebug_info"))),
        gpu_code=_gpu_code(elf),
    )


def _marks_program(tag: Any) -> bool:
    return bool(tag["d_tag"] == "DT_FLAGS_1" and tag["d_val"] & 0x08000000)  # DF_1_PIE


def _section(elf: Any, kind: str) -> Any:
    return next(elf.iter_sections(kind), None)


def _needs(elf: Any) -> Iterable[tuple[Any, Iterable[Any]]]:
    section = _section(elf, "SHT_GNU_verneed")
    return section.iter_versions() if section else ()


def _module(elf: Any, member: str) -> str | None:
    path, names = installed_path(member), elf.get_section_by_name(".dynstr")
    if not path or not names or path.suffix != ".so":
        return None
    parts = [*path.parent.parts, path.name.split(".")[0]]
    parts = parts[:-1] if parts[-1] == "__init__" else parts
    if not parts or not all(map(str.isidentifier, parts)):
        return None
    return ".".join(parts) if f"PyInit_{parts[-1]}\0".encode() in names.data() else None


def _gpu_code(elf: Any) -> GpuCode:
    if not (section := elf.get_section_by_name(".nv_fatbin")):
        return GpuCode()
    with mmap.mmap(elf.stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return read_fatbin(data, section["sh_offset"], section["sh_offset"] + section["sh_size"])
