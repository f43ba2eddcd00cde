"""List the GPU code in a fat binary from its headers, which needs no CUDA toolkit."""

import mmap
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from wheelfactory.spec.targets.archs import Arch, kernels_serve

MAGIC = struct.pack("<I", 0xBA55ED50)
CONTAINER = struct.Struct("<4s2xHQ")  # Magic, header size, size of the entries.
ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # Kind, header size, payload size, architecture, flags.
PTX, SASS = 1, 2
SUFFIXES = {0x100000: "a", 0x200000: "f"}
ZSTD_MAGIC = struct.pack("<I", 0xFD2FB528)
SMALL_CUBIN = 128 * 1024  # Bytes. One with no kernel has a few thousand.

Buffer = bytes | mmap.mmap


class FatbinError(ValueError):
    """The headers contradict each other."""


class Container(NamedTuple):
    """The GPU code of one source file, and where it is in its binary."""

    start: int
    end: int
    archs: tuple[Arch, ...]


@dataclass(frozen=True)
class GpuCode:
    sass: frozenset[Arch] = frozenset()
    ptx: frozenset[Arch] = frozenset()
    # For each source file, its architectures. One that has PTX is marked so, with or without SASS.
    by_file: frozenset[tuple[Arch, ...]] = field(default=frozenset(), compare=False)
    containers: tuple[Container, ...] = field(default=(), compare=False)  # Only of one binary.

    def __bool__(self) -> bool:
        return bool(self.sass or self.ptx)

    def __or__(self, other: "GpuCode") -> "GpuCode":
        return GpuCode(self.sass | other.sass, self.ptx | other.ptx, self.by_file | other.by_file)

    def __str__(self) -> str:
        return f"SASS: {_names(self.sass)}; PTX: {_names(self.ptx)}"

    def runs_natively(self, gpu: int) -> bool:
        return any(arch.runs_on(gpu) for arch in self.sass)

    def runs_on(self, gpu: int) -> bool:
        return self.runs_natively(gpu) or any(arch.compiles_for(gpu) for arch in self.ptx)

    @property
    def kernels(self) -> tuple[tuple[str, ...], ...]:
        """The kernels' architectures, in the form that provenance and indexes keep."""
        return tuple(tuple(map(str, archs)) for archs in sorted(self.by_file))

    def serves(self, gpu: int, asked: Sequence[Arch] = ()) -> bool:
        """Whether that GPU gets all the kernels that one of the `asked` architectures gets."""
        return self.runs_on(gpu) and (not self.by_file or kernels_serve(self.kernels, asked, gpu))

    def as_archs(self) -> tuple[Arch, ...]:
        """The list that asks for this machine code."""
        return tuple(Arch(a.number, a.suffix, a in self.ptx) for a in sorted(self.sass))


def read_fatbin(data: Buffer, start: int, end: int) -> GpuCode:
    """Read a section that holds one container for each source file, with padding between."""
    code, containers = GpuCode(), []
    for header, first, last in _containers(data, start, min(end, len(data))):
        entries = list(_entries(data, first, last))
        sass = frozenset(arch for kind, arch in entries if kind == SASS)
        ptx = frozenset(arch for kind, arch in entries if kind == PTX)
        archs = tuple(Arch(each.number, each.suffix, each in ptx) for each in sorted(sass | ptx))
        if archs:
            code |= GpuCode(sass, ptx, frozenset([archs]))
            containers.append(Container(header, last, archs))
    return replace(code, containers=tuple(containers))


def _containers(data: Buffer, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yield where each begins, where its entries begin, and where it ends."""
    while at < end and (at := data.find(MAGIC, at, end)) >= 0:
        _require(at + CONTAINER.size <= end, at)
        _, header, size = CONTAINER.unpack_from(data, at)
        _require(header >= CONTAINER.size and at + header + size <= end, at)
        yield at, at + header, at + header + size
        at += header + size


def _entries(data: Buffer, at: int, end: int) -> Iterator[tuple[int, Arch]]:
    while at < end:
        _require(at + ENTRY.size <= end, at)
        kind, header, size, number, flags = ENTRY.unpack_from(data, at)
        _require(header >= ENTRY.size and at + header + size <= end, at)
        at += header + size
        if not _is_empty_cubin(data, at - size, at):
            yield kind, Arch(number, "".join(s for bit, s in SUFFIXES.items() if flags & bit))


def _is_empty_cubin(data: Buffer, start: int, end: int) -> bool:
    """Whether a cubin has no kernel, like those that nvcc's link step adds."""
    if data[start : start + 4] == ZSTD_MAGIC:
        data = _unpacked_if_small(data, start, end)
        start, end = 0, len(data)
    return data[start : start + 4] == b"\x7fELF" and data.find(b".text.", start, end) < 0


def _unpacked_if_small(data: Buffer, start: int, end: int) -> bytes:
    """Decompress a cubin. Returns nothing for a large one, which is taken to have kernels."""
    try:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
    except ImportError:  # `verify --gpu` runs with few packages, after the other checks passed.
        return b""
    unpacker = zstd.ZstdDecompressor()
    try:
        cubin = unpacker.decompress(data[start : min(end, start + SMALL_CUBIN)], SMALL_CUBIN)
    except zstd.ZstdError as error:
        raise FatbinError(f"the compressed GPU code at byte {start} is damaged") from error
    return cubin if unpacker.eof else b""


def _require(sound: bool, offset: int) -> None:
    if not sound:
        raise FatbinError(f"the GPU code's header at byte {offset} is damaged")


def _names(archs: Iterable[Arch]) -> str:
    return ", ".join(arch.name for arch in sorted(archs)) or "none"
