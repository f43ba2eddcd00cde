"""What a package says that it needs, and stand-in wheels that hold nothing but that."""

import email
import zipfile
from dataclasses import dataclass
from email.message import Message
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class CoreMetadata:
    name: str
    version: str
    requires: tuple[str, ...] = ()
    requires_python: str = ""
    extras: tuple[str, ...] = ()

    @classmethod
    def parse(cls, source: str | Message) -> "CoreMetadata":
        """From a METADATA or PKG-INFO file."""
        message = email.message_from_string(source) if isinstance(source, str) else source
        return cls(
            name=canonicalize_name(message.get("Name", "")),
            version=message.get("Version", ""),
            requires=tuple(message.get_all("Requires-Dist", ())),
            requires_python=message.get("Requires-Python", ""),
            extras=tuple(message.get_all("Provides-Extra", ())),
        )

    def for_uv(self) -> dict[str, Any]:
        """An entry of uv's `dependency-metadata`, which it believes over any file or index."""
        entry = {
            "name": self.name,
            "version": self.version,
            "requires-dist": list(self.requires),
            "provides-extras": list(self.extras),
        }
        if self.requires_python:
            entry["requires-python"] = self.requires_python
        return entry

    def write_stand_in(self, folder: Path) -> Path:
        """Write an empty wheel that takes the package's place in a resolution.

        With it uv needs no index to have that name, and does not care for the real wheel's tags.
        """
        stem = f"{self.name.replace('-', '_')}-{self.version}"
        lines = ["Metadata-Version: 2.1", f"Name: {self.name}", f"Version: {self.version}"]
        lines += [f"Provides-Extra: {extra}" for extra in self.extras]
        lines += [f"Requires-Dist: {requirement}" for requirement in self.requires]

        folder.mkdir(exist_ok=True)
        path = folder / f"{stem}-py3-none-any.whl"
        with zipfile.ZipFile(path, "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join([*lines, ""]))
            wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
            wheel.writestr(f"{stem}.dist-info/RECORD", "")
        return path
