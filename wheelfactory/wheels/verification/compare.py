"""Say how two wheels differ, down to the field of the provenance and the section of a binary."""

import difflib
import hashlib
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path

from wheelfactory import files
from wheelfactory.wheels.attestation.report import listing
from wheelfactory.wheels.reading.archive import Wheel, open_zip, read_wheel
from wheelfactory.wheels.reading.record import measure
from wheelfactory.wheels.reading.zipwriter import is_executable

MAX_TEXT_BYTES = 2**20


def differences(first: Path, second: Path) -> list[str]:
    """A line for each difference. None means the same name and the same bytes."""
    found = [f"name: {first.name} != {second.name}"] if first.name != second.name else []
    if files.sha256(first) == files.sha256(second):
        return found
    members = list(_member_differences(read_wheel(first), read_wheel(second)))
    return found + (members or ["the members are equal; their order, times or compression differ"])


def _member_differences(first: Wheel, second: Wheel) -> Iterator[str]:
    ours, theirs = _members(first), _members(second)
    with open_zip(first.path) as a, open_zip(second.path) as b:
        for key in sorted(ours.keys() | theirs.keys()):
            if key not in ours or key not in theirs:
                yield f"{key}: only in the {'first' if key in ours else 'second'} wheel"
            elif measure(a, ours[key]) != measure(b, theirs[key]):
                yield f"{key}: {_explain(a, ours[key], b, theirs[key])}"
            elif is_executable(a.getinfo(ours[key])) != is_executable(b.getinfo(theirs[key])):
                yield f"{key}: executable in only one wheel"


def _members(wheel: Wheel) -> dict[str, str]:
    """Key the members by a name without the version. RECORD, which repeats them, is left out."""
    stem, record = wheel.dist_info.removesuffix("dist-info"), f"{wheel.dist_info}/RECORD"
    return {name.replace(stem, "*.", 1): name for name in wheel.members if name != record}


def _explain(a: zipfile.ZipFile, ours: str, b: zipfile.ZipFile, theirs: str) -> str:
    sizes = a.getinfo(ours).file_size, b.getinfo(theirs).file_size
    if (left := _sections(a, ours)) and (right := _sections(b, theirs)):
        changed = sorted({name for name, _ in left.items() ^ right.items()})
        return f"sections differ: {listing(changed) or 'none, only headers'}"
    if max(sizes) <= MAX_TEXT_BYTES and (lines := _changed_lines(a.read(ours), b.read(theirs))):
        return listing(lines, "; ")
    return "contents differ ({} and {} bytes)".format(*sizes)


def _sections(archive: zipfile.ZipFile, name: str) -> dict[str, bytes]:
    """The hash of each section of an ELF file, and nothing for any other member."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with archive.open(name) as member:
        if member.read(4) != b"\x7fELF":
            return {}
    try:
        sections = ELFFile(io.BytesIO(archive.read(name))).iter_sections()
        return {each.name: hashlib.sha256(each.data()).digest() for each in sections}
    except ELFError:
        return {}


def _changed_lines(ours: bytes, theirs: bytes) -> list[str]:
    if b"\0" in ours + theirs:
        return []
    left, right = (data.decode(errors="replace").splitlines() for data in (ours, theirs))
    diff = list(difflib.unified_diff(left, right, n=0, lineterm=""))[2:]
    return [f"{line[0]} {line[1:].strip()[:100]}" for line in diff if not line.startswith("@@")]
