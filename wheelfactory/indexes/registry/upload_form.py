"""The form that goes with a wheel, field for field as twine sends it."""

import io
from pathlib import Path

from wheelfactory.indexes.base import Advance, Upload
from wheelfactory.spec.targets.wheel_name import WheelName

# The form names a field as the metadata does, in lower case with underscores, but for these.
RENAMED = {"classifier": "classifiers", "project_url": "project_urls"}


def form_fields(upload: Upload) -> dict[str, list[str]]:
    metadata = upload.wheel.metadata
    fields: dict[str, list[str]] = {}
    for header, value in metadata.items():
        key = header.lower().replace("-", "_")
        fields.setdefault(RENAMED.get(key, key), []).append(str(value))
    if description := metadata.get_payload():
        fields["description"] = [str(description)]
    fields.pop("content", None)
    return {
        **fields,
        ":action": ["file_upload"],
        "protocol_version": ["1"],
        "filetype": ["bdist_wheel"],
        "pyversion": [WheelName.split(upload.file.filename).python],
        "sha256_digest": [upload.file.sha256 or ""],
    }


class WatchedFile(io.FileIO):
    """A file that reports how far it has been read, which is how far it has been sent."""

    def __init__(self, path: Path, advance: Advance) -> None:
        super().__init__(path)
        self._advance = advance

    def read(self, size: int | None = -1, /) -> bytes:
        self._advance(self.tell())
        return super().read(size)
