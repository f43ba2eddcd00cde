"""Prove an index with a tiny wheel whose version has a label: up, listed, down, the same."""

import os
import time
from pathlib import Path

from wheel.wheelfile import WheelFile

from wheelfactory.errors import PublishError
from wheelfactory.indexes.base import Index, Upload
from wheelfactory.indexes.publish import describe
from wheelfactory.indexes.static import StaticIndex
from wheelfactory.wheels.archive import read_wheel

PROJECT = "wheelfactory-round-trip"


def round_trip(index: Index, folder: Path) -> str:
    """Returns what happened. A static index is left as it was; a registry keeps the wheel."""
    wheel = read_wheel(_tiny_wheel(folder))
    sent = describe(wheel, None)
    index.add(Upload(wheel, sent), lambda _: None)
    try:
        listed = [file for file in index.files(PROJECT) if file.filename == sent.filename]
        back = index.download(listed[0], folder / "back").read_bytes() if listed else None
        if back != wheel.path.read_bytes():
            raise PublishError(f"{sent.filename} did not come back from {index} as it was sent")
    finally:
        if isinstance(index, StaticIndex):
            index.remove(PROJECT, [sent])
    left = "removed" if isinstance(index, StaticIndex) else "it stays there, and may be deleted"
    return f"{PROJECT} {wheel.version} was uploaded, listed and downloaded intact; {left}"


def _tiny_wheel(folder: Path) -> Path:
    version = f"0.0.0+cpu.{time.strftime('%Y%m%d%H%M%S', time.gmtime())}.x{os.urandom(3).hex()}"
    stem = f"{PROJECT.replace('-', '_')}-{version}"
    path = folder / f"{stem}-py3-none-any.whl"
    with WheelFile(path, "w") as archive:
        metadata = f"Metadata-Version: 2.1\nName: {PROJECT}\nVersion: {version}\n"
        archive.writestr(f"{stem}.dist-info/METADATA", metadata)
        tags = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        archive.writestr(f"{stem}.dist-info/WHEEL", tags)
    return path
