"""Stand-ins, for arm64, of NVIDIA's x86-64 libraries: the same names, and functions that fail.

A linker needs no more than that, nor does a loader on a machine with no driver. NVIDIA's own
driver stubs are the same thing, and its interfaces do not differ between the two machines.
"""

from pathlib import Path
from typing import Any

from wheelfactory.cache import Cache
from wheelfactory.environments import conda
from wheelfactory.environments.confinement import emulation
from wheelfactory.process import run
from wheelfactory.spec.targets.target import host_machine

STUB_LIBRARY_ERROR = 34  # CUDA_ERROR_STUB_LIBRARY, which NVIDIA's stubs return too.


def driver_stub(spec: str, soname: str, machine: str, cache: Cache) -> Path:
    """The stub of a driver's library, such as libcuda.so.1, from the conda package `spec`."""
    prefix = conda.tool(spec, cache)
    native = next(prefix.glob(f"targets/*/lib/stubs/{soname.removesuffix('.1')}"))
    if machine == host_machine():
        return native
    key = ["stub", prefix.name, soname, machine]
    return cache.entry("toolchains", key, lambda path: translate(native, path, cache))


def translate(library: Path, stub: Path, cache: Cache) -> None:
    soname, symbols = _exports(library)
    assembly = [".text"]
    versions: dict[str, list[str]] = {}
    for name, version in symbols.items():
        assembly += [f".globl {name}", f".type {name}, %function", f"{name}:"]
        if version:
            versions.setdefault(version, []).append(f"{name};")
    assembly += [f"mov w0, {STUB_LIBRARY_ERROR}", "ret", '.section .note.GNU-stack, ""', ""]
    with cache.scratch() as folder:
        (folder / "stub.s").write_text("\n".join(assembly))
        run([emulation.binutil("as", cache), "stub.s", "-o", "stub.o"], cwd=folder)
        link = ["-shared", "-soname", soname, "stub.o", "-o", str(stub)]
        if versions:
            nodes = (f"{each} {{ global: {' '.join(names)} }};" for each, names in versions.items())
            (folder / "versions.map").write_text("\n".join(nodes))
            link.append("--version-script=versions.map")
        run([emulation.binutil("ld", cache), *link], cwd=folder)


def _exports(library: Path) -> tuple[str, dict[str, str | None]]:
    """The soname, and each function with its version."""
    from elftools.elf.elffile import ELFFile  # Slow to import.

    with library.open("rb") as file:
        elf: Any = ELFFile(file)
        tags = elf.get_section_by_name(".dynamic").iter_tags("DT_SONAME")
        soname = next((tag.soname for tag in tags), library.name)
        indexes = elf.get_section_by_name(".gnu.version")
        versions = {}
        if definitions := elf.get_section_by_name(".gnu.version_d"):
            for entry, names in definitions.iter_versions():
                versions[entry["vd_ndx"]] = next(names).name
        symbols = {}
        for number, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
            is_function = symbol["st_info"]["type"] == "STT_FUNC"
            if not is_function or symbol["st_shndx"] == "SHN_UNDEF":
                continue
            if symbol.name not in ("_init", "_fini"):
                index = indexes.get_symbol(number)["ndx"] if indexes else None
                symbols[symbol.name] = versions.get(index)
    return soname, symbols
