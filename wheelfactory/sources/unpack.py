"""Unpack an sdist, and refuse one that is damaged, too large, or reaches outside its folder.

tarfile's "data" filter is no substitute. Python 3.11 before 3.11.4 (Debian 12's) lacks it, it
could be led outside the folder until 3.11.13, it has no limits, and it lets a path come twice.
"""

import errno
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

from wheelfactory import files
from wheelfactory.errors import InputError

MAX_BYTES = 8 * 2**30
MAX_MEMBERS = 500_000
MAX_HEADER_BYTES = 2**16  # Of one member's long name and attributes.
_EXTENDED_HEADERS = (b"L", b"K", b"x", b"X", b"g")  # GNU's long names and links, and pax's.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, ValueError)
_UNSUPPORTED = (RuntimeError, NotImplementedError)  # Encrypted, or an unknown compression.


class _Refused(Exception):
    pass


@dataclass(frozen=True)
class _Member:
    name: str
    kind: Literal["file", "folder", "link", "hard link", "special"]
    size: int
    mode: int
    open: Callable[[], IO[bytes] | None]
    target: str = ""


def unpack(archive: Path, tree: Path, name: str) -> None:
    """Make `tree` the content of the archive's top folder. `name` is for messages."""
    scratch = tree.with_name(f"{tree.name}.unpacking")
    scratch.mkdir(parents=True)
    try:
        links = _extract(archive, scratch)
        tops = list(scratch.iterdir())
        root = tops[0] if len(tops) == 1 and tops[0].is_dir() else scratch
        _make_links(links, scratch, root)
        root.rename(tree)
    except (_Refused, OSError, *_DAMAGE, *_UNSUPPORTED) as error:
        raise InputError(f"the sdist {name} {_fault(error)}", "Use another copy of it.") from None
    finally:
        files.remove(scratch)


def _fault(error: Exception) -> str:
    if isinstance(error, _Refused):
        return str(error)
    if isinstance(error, FileExistsError | NotADirectoryError | IsADirectoryError):
        return "uses one path twice, as a folder and as a file or link"
    if isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG:
        return "has a path or a link that is too long"
    # A number means that the disk is at fault: gzip's errors have none.
    if isinstance(error, OSError) and error.errno:
        raise error
    return f"is truncated, corrupt or no archive ({str(error).partition(chr(10))[0].rstrip(':')})"


def _extract(archive: Path, folder: Path) -> list[_Member]:
    """Write files and folders. Links are returned and made last, so nothing goes through one."""
    links, seen, size = [], set(), 0
    for count, member in enumerate(_members(archive), 1):
        path, size = _place(folder, member.name), size + member.size
        if count > MAX_MEMBERS or size > MAX_BYTES:
            raise _Refused(f"passes the limit of {MAX_MEMBERS:,} members or {MAX_BYTES >> 30} GiB")
        if path in seen and member.kind != "folder":
            raise _Refused(f"holds {member.name!r} twice")
        seen.add(path)
        if ".git" not in PurePosixPath(member.name).parts:
            _write(member, path, folder)
            if member.kind == "link":
                links.append(member)
    if not seen:
        raise _Refused("is empty")
    return links


def _place(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise _Refused(f"has a path that leads out of its folder: {name!r}")
    if len(path.parts) > 100 or any(len(os.fsencode(part)) > 255 for part in path.parts):
        raise _Refused(f"has a path that is too long: {name[:80]!r}")
    return folder / path


def _write(member: _Member, path: Path, folder: Path) -> None:
    (path if member.kind == "folder" else path.parent).mkdir(parents=True, exist_ok=True)
    if member.kind == "special":
        raise _Refused(f"holds a device or a pipe: {member.name!r}")
    if member.kind == "hard link":
        if not (original := _place(folder, member.target)).is_file():
            raise _Refused(f"has a link to a file that it lacks: {member.name!r}")
        path.hardlink_to(original)
    elif member.kind == "file" and (source := member.open()):
        with source, path.open("xb") as file:
            shutil.copyfileobj(source, file)
        path.chmod(0o755 if member.mode & 0o100 else 0o644)


def _make_links(links: list[_Member], folder: Path, root: Path) -> None:
    for link in links:
        (folder / link.name).symlink_to(link.target or ".")
    for link in links:
        path = folder / link.name
        # The tree is moved later, so a link may not even pass through the outside.
        written = os.path.normpath(os.path.join(os.path.relpath(path.parent, root), link.target))
        followed = Path(os.path.realpath(path))
        if written.split("/")[0] in ("", "..") or not followed.is_relative_to(root.resolve()):
            raise _Refused(f"has a link that points outside: {link.name!r} -> {link.target!r}")


def _members(archive: Path) -> Iterator[_Member]:
    with archive.open("rb") as file:
        is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
    return _zip_members(archive) if is_zip else _tar_members(archive)


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            if b"PK\x01\x02" in info.comment:  # zipfile does not notice the members it swallowed.
                raise zipfile.BadZipFile("its list of members is damaged")
            mode, read = info.external_attr >> 16, partial(opened.open, info)
            if stat.S_ISLNK(mode) and info.file_size < 4096:
                yield _Member(info.filename, "link", 0, mode, read, opened.read(info).decode())
            else:
                size = info.file_size
                yield _Member(
                    info.filename, "folder" if info.is_dir() else "file", size, mode, read
                )


class _BoundedTarInfo(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook for subclasses. It would read a name of any stated size into memory."""
        if self.type in _EXTENDED_HEADERS and not 0 <= self.size <= MAX_HEADER_BYTES:
            raise _Refused(f"has a name or header over the limit of {MAX_HEADER_BYTES >> 10} KiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive, tarinfo=_BoundedTarInfo) as opened:
        for info in opened:
            info.pax_headers = {}  # tarfile keeps every member, and we are done with these.
            read = partial(opened.extractfile, info)
            yield _Member(info.name, _kind(info), info.size, info.mode, read, info.linkname)
        # tarfile takes a bad header for the end, and gzip checks its sum only at the real end.
        rest = opened.fileobj.read(2**24) if opened.fileobj else b""
        if not rest or rest.strip(b"\0"):
            raise tarfile.ReadError("it does not end as a tar file does")


def _kind(info: tarfile.TarInfo) -> Literal["file", "folder", "link", "hard link", "special"]:
    if info.issym() or info.islnk():
        return "link" if info.issym() else "hard link"
    if info.isdir():
        return "folder"
    return "file" if info.isfile() else "special"
