"""RECORD: the hash and size of every member."""

import csv
import hashlib
import io
import zipfile
from collections.abc import Mapping
from typing import NamedTuple

from wheelfactory.wheels.reading.archive import read_member
from wheelfactory.wheels.reading.zipwriter import BLOCK, record_hash

UNLISTED = ("RECORD", "RECORD.jws", "RECORD.p7s")


class RecordLine(NamedTuple):
    hash: str
    size: str


ABSENT = RecordLine("", "")


def read_record(archive: zipfile.ZipFile, dist_info: str) -> dict[str, RecordLine]:
    text = read_member(archive, f"{dist_info}/RECORD").decode()
    try:
        rows = [row for row in csv.reader(io.StringIO(text, newline="")) if row]
        return {name: RecordLine(digest.rstrip("="), size) for name, digest, size in rows}
    except (csv.Error, ValueError):
        raise zipfile.BadZipFile("RECORD is not a table of three columns") from None


def format_record(lines: Mapping[str, RecordLine]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows((name, *line) for name, line in lines.items())
    return text.getvalue().encode()


def measure(archive: zipfile.ZipFile, name: str) -> RecordLine:
    """Hash a member, and return its correct RECORD line."""
    digest, size = hashlib.sha256(), 0
    with archive.open(name) as member:
        while block := member.read(BLOCK):
            digest.update(block)
            size += len(block)
    return RecordLine(record_hash(digest.digest()), str(size))
