"""Wheels with no code. A registry takes nothing but wheels, so signatures travel in these."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from wheel.wheelfile import WheelFile

from wheelfactory.errors import InputError
from wheelfactory.indexes.index_file import IndexFile
from wheelfactory.wheels.reading.archive import open_zip, read_member

SIGNATURES_PREFIX = "wheelfactory-signatures-"
ENVELOPE_FILE = "envelope.json"


def tiny_wheel(folder: Path, project: str, version: str, members: Mapping[str, bytes]) -> Path:
    """Make a wheel with `members` in its .dist-info folder, and nothing to import."""
    stem = f"{project.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n"
    tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    contents = {**members, "METADATA": metadata.encode(), "WHEEL": tags.encode()}
    with WheelFile(path, "w") as archive:
        for name, content in contents.items():
            archive.writestr(f"{stem}.dist-info/{name}", content)
    return path


def signatures_project(file: IndexFile) -> str:
    return SIGNATURES_PREFIX + file.project


def version_prefix(file: IndexFile) -> str:
    """How the version of each wheel that carries a signature of `file` starts."""
    return f"0+w{(file.sha256 or '')[:16]}."


def envelope_version(file: IndexFile, envelope: bytes) -> str:
    return f"{version_prefix(file)}e{hashlib.sha256(envelope).hexdigest()[:12]}"


def wrap_envelope(file: IndexFile, envelope: bytes, folder: Path) -> Path:
    version = envelope_version(file, envelope)
    return tiny_wheel(folder, signatures_project(file), version, {ENVELOPE_FILE: envelope})


def unwrap_envelope(path: Path) -> bytes | None:
    """Take the envelope, if any, from a wheel that anyone who can upload may have made."""
    try:
        with open_zip(path) as archive:
            for name in archive.namelist():
                if name.endswith(f".dist-info/{ENVELOPE_FILE}"):
                    return read_member(archive, name).strip()
    except InputError:
        pass
    return None
