"""Prove an index with a tiny wheel whose version has a label: up, listed, down, the same."""

import copy
import os
import time
from pathlib import Path

from wheelfactory.errors import PublishError
from wheelfactory.indexes.base import Index, Upload
from wheelfactory.indexes.index_file import describe
from wheelfactory.indexes.registry.tiny_wheels import tiny_wheel
from wheelfactory.indexes.static.index import StaticIndex
from wheelfactory.wheels.reading.archive import read_wheel

PROJECT = "wheelfactory-round-trip"


def round_trip(index: Index, folder: Path) -> str:
    """Publish and fetch a test wheel. A static index drops it again; a registry keeps it."""
    version = f"0.0.0+cpu.{time.strftime('%Y%m%d%H%M%S', time.gmtime())}.x{os.urandom(3).hex()}"
    wheel = read_wheel(tiny_wheel(folder, PROJECT, version, {}))
    index = copy.copy(index)
    index.trust = None  # The tiny wheel is not signed.
    sent = describe(wheel, None)
    index.add(Upload(wheel, sent), lambda _: None)
    try:
        listed = [file for file in index.files(PROJECT) if file.filename == sent.filename]
        back = index.download(listed[0], folder / "back").read_bytes() if listed else None
        if back != wheel.path.read_bytes():
            raise PublishError(f"{sent.filename} did not come back from {index} as it was sent")
    finally:
        if isinstance(index, StaticIndex):
            index.remove(PROJECT, [sent], "a round trip")
    left = "removed" if isinstance(index, StaticIndex) else "it stays there, and may be deleted"
    return f"{PROJECT} {wheel.version} was uploaded, listed and downloaded intact; {left}"
