"""Find the wheels in a download by their content, so that no package is handed its own."""

import bz2
import contextlib
import errno
import gzip
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from packaging.utils import canonicalize_name

DEPTH = 3  # Enough for a wheel in a zip in a tar.
_WHEEL_FILE = re.compile(r"(?:^|/)([^/-]+)-[^/]*\.dist-info/WHEEL$")
_WHEEL_NAME = re.compile(r"(?:^|/)([^/-]+)-[^/]*\.whl$")
_ZIP = b"PK\x03\x04"
_TAR, _TAR_OFFSET = b"ustar", 257
_COMPRESSED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}


def named_by(path: str) -> set[str]:
    """The distribution that a path names, if it is that of a wheel or of a wheel's WHEEL file."""
    match = _WHEEL_NAME.search(path) or _WHEEL_FILE.search(path)
    return {canonicalize_name(match[1])} if match else set()


def held_by(path: Path) -> set[str]:
    """The distributions of which this file is a wheel, or holds one, packed or unpacked."""
    with path.open("rb") as file:
        return set(_search(file, path.parent, DEPTH))


def _search(file: IO[bytes], scratch: Path, depth: int) -> Iterator[str]:
    with _as_far_as_it_unpacks():
        for name, member in _members(file):
            yield from named_by(name)
            start = member.read(_TAR_OFFSET + len(_TAR))
            if depth and _is_archive(start):
                # A zip is read from its end, which a compressed stream cannot seek to.
                with tempfile.TemporaryFile(dir=scratch) as copy:
                    copy.write(start)
                    shutil.copyfileobj(member, copy)
                    yield from _search(copy, scratch, depth - 1)


@contextlib.contextmanager
def _as_far_as_it_unpacks() -> Iterator[None]:
    """Pass over what is no archive, or a damaged one. The build will report that."""
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, lzma.LZMAError, zlib.error, EOFError, ValueError):
        pass
    except OSError as error:  # gzip and bz2 raise it with no number, and zip for a bad offset.
        if error.errno not in (None, errno.EINVAL):
            raise


def _is_archive(start: bytes) -> bool:
    return start.startswith((_ZIP, *_COMPRESSED)) or start.startswith(_TAR, _TAR_OFFSET)


def _members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the files of an archive. A compressed file that is no tar has one, with no name."""
    file.seek(0)
    if tarfile.is_tarfile(file):
        file.seek(0)
        with tarfile.open(fileobj=file) as tar:
            for entry in tar:
                if entry.isfile() and (content := tar.extractfile(entry)):
                    yield entry.name, content
        return
    file.seek(0)
    start = file.read(8)
    for magic, decompress in _COMPRESSED.items():
        if start.startswith(magic):
            file.seek(0)
            yield "", decompress(file)
            return
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            try:
                member = archive.open(name)
            except RuntimeError:  # It has a password or an unknown compression. Its name may tell.
                member = io.BytesIO()
            with member:
                yield name, member
