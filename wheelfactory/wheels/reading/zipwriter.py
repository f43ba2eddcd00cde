"""Write a zip whose members can be copied from another zip without being inflated.

zipfile cannot do that. Times, owners and extra fields are left out, so the bytes depend only on
the members' names, order, compressed contents and whether they are executable.
"""

import base64
import hashlib
import itertools
import struct
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import BinaryIO

BLOCK = 2**20
THREADS = 8
ZIP64_SIZE = 2**31  # Half the format's limit: deflate may grow a file, and some readers sign it.
ZIP64_COUNT = 0xFFFF
UNKNOWN = 0xFFFFFFFF
UTF8_NAMES = 0x800
FIRST_OF_JANUARY_1980 = 0x21
MADE_ON_UNIX = 3 << 8
LAST_BLOCK = b"\3\0"


@dataclass(frozen=True)
class ZipEntry:
    name: str
    offset: int
    size: int
    executable: bool
    method: int = zipfile.ZIP_DEFLATED
    crc: int = 0
    packed_size: int = 0

    def local_header(self) -> bytes:
        sizes = (self.size, self.packed_size) if self.size >= ZIP64_SIZE else ()
        extra = _zip64_field(sizes)
        return b"PK\3\4" + self._shared(extra) + self.name.encode() + extra

    def directory_header(self) -> bytes:
        large = max(self.size, self.offset) >= ZIP64_SIZE
        extra = _zip64_field((self.size, self.packed_size, self.offset) if large else ())
        mode = 0o100755 if self.executable else 0o100644
        start = struct.pack("<4sH", b"PK\1\2", MADE_ON_UNIX | 45)
        end = struct.pack("<3H2I", 0, 0, 0, mode << 16, UNKNOWN if large else self.offset)
        return start + self._shared(extra) + end + self.name.encode() + extra

    def _shared(self, extra: bytes) -> bytes:
        needs = 45 if extra else 20
        sizes = (UNKNOWN, UNKNOWN) if extra else (self.packed_size, self.size)
        start = (needs, UTF8_NAMES, self.method, 0, FIRST_OF_JANUARY_1980, self.crc)
        return struct.pack("<5H3I2H", *start, *sizes, len(self.name.encode()), len(extra))


class ZipWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._entries: list[ZipEntry] = []

    def copy(self, name: str, source: BinaryIO, info: zipfile.ZipInfo) -> None:
        """Copy the compressed bytes of a member of the zip file `source`."""
        offset, method, size = self._file.tell(), info.compress_type, info.compress_size
        entry = ZipEntry(name, offset, info.file_size, is_executable(info), method, info.CRC, size)
        self._file.write(entry.local_header())
        _seek_to_data(source, info)
        while size:
            if not (block := source.read(min(size, BLOCK))):
                raise zipfile.BadZipFile(f"{info.filename} is cut short")
            size -= self._file.write(block)
        self._entries.append(entry)

    def add(self, name: str, source: BinaryIO, size: int, executable: bool = False) -> str:
        """Compress `size` bytes as a new member, and return their hash as RECORD spells it."""
        entry = ZipEntry(name, self._file.tell(), size, executable)
        self._file.write(entry.local_header())
        start, crc, sha256 = self._file.tell(), 0, hashlib.sha256()
        blocks = iter(lambda: source.read(BLOCK), b"")
        with ThreadPoolExecutor(THREADS) as pool:
            while batch := list(itertools.islice(blocks, THREADS)):
                for block, packed in zip(batch, pool.map(_deflate, batch), strict=True):
                    crc = zlib.crc32(block, crc)
                    sha256.update(block)
                    self._file.write(packed)
        self._file.write(LAST_BLOCK)
        self._complete(replace(entry, crc=crc, packed_size=self._file.tell() - start))
        return record_hash(sha256.digest())

    def close(self) -> None:
        start = self._file.tell()
        self._file.writelines(entry.directory_header() for entry in self._entries)
        end = self._file.tell()
        count, size = len(self._entries), end - start
        if count >= ZIP64_COUNT or end >= ZIP64_SIZE:
            totals = (count, count, size, start)
            self._file.write(struct.pack("<4sQ2H2I4Q", b"PK\6\6", 44, 45, 45, 0, 0, *totals))
            self._file.write(struct.pack("<4sIQI", b"PK\6\7", 0, end, 1))
            count, size, start = 0xFFFF, UNKNOWN, UNKNOWN
        self._file.write(struct.pack("<4s4H2IH", b"PK\5\6", 0, 0, count, count, size, start, 0))

    def _complete(self, entry: ZipEntry) -> None:
        end = self._file.tell()
        self._file.seek(entry.offset)
        self._file.write(entry.local_header())
        self._file.seek(end)
        self._entries.append(entry)


def is_executable(info: zipfile.ZipInfo) -> bool:
    return bool(info.external_attr >> 16 & 0o100)


def record_hash(digest: bytes) -> str:
    return f"sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')}"


def _deflate(block: bytes) -> bytes:
    """Compress a block that ends on a byte and shares no history, so blocks can be joined."""
    compressor = zlib.compressobj(6, zlib.DEFLATED, -15)
    return compressor.compress(block) + compressor.flush(zlib.Z_SYNC_FLUSH)


def _zip64_field(values: tuple[int, ...]) -> bytes:
    return struct.pack(f"<2H{len(values)}Q", 1, 8 * len(values), *values) if values else b""


def _seek_to_data(source: BinaryIO, info: zipfile.ZipInfo) -> None:
    source.seek(info.header_offset)
    header = source.read(30)
    if len(header) < 30 or not header.startswith(b"PK\3\4"):
        raise zipfile.BadZipFile(f"{info.filename} has no header")
    source.seek(sum(struct.unpack_from("<2H", header, 26)), 1)
