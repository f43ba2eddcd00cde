"""The record of what a static index, or a registry's companion, holds.

A project's record is one file, and changing it is the commit. Wheels are stored first, under
their hash; pages are made from the record afterwards. Adding a wheel reads no other.
"""

import copy
import json
import time
from collections.abc import Callable, Iterable
from typing import Any

from wheelfactory.errors import InputError, PublishError
from wheelfactory.indexes.base import IndexFile, Upload, project_name
from wheelfactory.indexes.stores import Store
from wheelfactory.spec.documents import validate
from wheelfactory.spec.provenance import Provenance
from wheelfactory.wheels.statement import statement_path

FORMAT = 1
OVERVIEW = "catalog.json"
METADATA, PROVENANCE, STATEMENT = ".metadata", ".provenance.json", ".intoto.json"
Document = dict[str, Any]
UNLISTED: Document = {"serial": 0, "roots": [], "written": 0}


def folder_of(project: str, sha256: str | None) -> str:
    return f"files/{project}/{(sha256 or '')[:12]}/"


def key_of(file: IndexFile) -> str:
    return folder_of(file.project, file.sha256) + file.filename


def roots_of(file: IndexFile) -> list[str]:
    """Where a wheel is listed. The empty name is the root that is tied to no target."""
    if not file.channel:
        return [""]
    return [file.channel] if file.channel_only else ["", file.channel]


def next_serial(serial: int) -> int:
    """Serials follow the clock, so they keep rising even if a record is restored from a backup."""
    return max(serial + 1, time.time_ns() // 10**6)


class Record:
    """One project's wheels. Each entry has the serial of the change that added it."""

    def __init__(self, document: Document) -> None:
        self.serial: int = document.get("serial", 0)
        self.edited: int = document.get("edited", 0)  # The last change that was no addition.
        self.changed: dict[str, int] = document.get("changed", {})  # Root to its last serial.
        self.entries: list[Document] = document.get("files", [])
        self.trash: list[str] = document.get("trash", [])  # Unlisted, and still to be deleted.
        self.files = [self._file(entry) for entry in self.entries]

    def put(self, file: IndexFile) -> None:
        """Add a wheel, or replace what is known of it."""
        self._touch(file)
        position = self._position(file)
        added = self.serial
        if position is not None:
            added, self.edited = self.entries[position]["added"], self.serial
        defaults = IndexFile._field_defaults
        entry = {k: v for k, v in file._asdict().items() if v != defaults.get(k) and k != "url"}
        place = slice(len(self.files), None) if position is None else slice(position, position + 1)
        self.entries[place], self.files[place] = [{**entry, "added": added}], [file]
        self.trash = [key for key in self.trash if key != key_of(file)]

    def drop(self, doomed: Iterable[IndexFile]) -> None:
        keys = {key_of(file) for file in doomed}
        pairs = list(zip(self.entries, self.files, strict=True))
        self.entries, self.files = [], []
        for entry, file in pairs:
            if key_of(file) in keys:
                self._touch(file)
                self.edited = self.serial
                self.trash.append(key_of(file))
            else:
                self.entries.append(entry)
                self.files.append(file)

    def find(self, file: IndexFile) -> IndexFile | None:
        position = self._position(file)
        return None if position is None else self.files[position]

    def copy(self) -> "Record":
        other = copy.copy(self)
        other.changed, other.trash = {**self.changed}, [*self.trash]
        other.entries, other.files = [*self.entries], [*self.files]
        return other

    def to_bytes(self) -> bytes:
        fields = {"serial": self.serial, "edited": self.edited, "changed": self.changed}
        return dump({**fields, "trash": self.trash, "files": self.entries})

    def _position(self, file: IndexFile) -> int | None:
        same = (n for n, each in enumerate(self.files) if each.sha256 == file.sha256)
        return next((n for n in same if self.files[n].filename == file.filename), None)

    def _touch(self, file: IndexFile) -> None:
        self.serial = next_serial(self.serial)
        self.changed.update(dict.fromkeys(roots_of(file), self.serial))

    @staticmethod
    def _file(entry: Document) -> IndexFile:
        fields = dict(entry)
        del fields["added"]
        return IndexFile(**fields)


def dump(document: Document) -> bytes:
    stamped = {"generator": "wheelfactory", "format": FORMAT, **document}
    return json.dumps(stamped, separators=(",", ":"), check_circular=False).encode()


def is_ours(content: bytes) -> bool:
    return b'"wheelfactory"' in content[:64]


class Catalog:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._parsed: dict[str, tuple[bytes | None, Record]] = {}

    def overview(self) -> Document:
        """Each project's roots, and the serial up to which its pages have been written."""
        return self._overview(self.store.read(OVERVIEW))

    def note(self, project: str, **marks: int | list[str]) -> Document:
        """Record a project's progress in the overview, unless a later change already has.

        `serial` and `roots` say where it is listed; `written`, how far its pages have come.
        """
        overview: Document = {}
        clock = "written" if "written" in marks else "serial"

        def change(content: bytes | None) -> bytes | None:
            overview.update(self._overview(content))
            entry = overview["projects"].setdefault(project, {**UNLISTED})
            if entry[clock] >= marks[clock]:
                return None
            entry.update(marks)
            overview["serial"] = next_serial(overview["serial"])
            return dump(overview)

        self.store.update(OVERVIEW, change)
        return overview

    def projects(self) -> list[str]:
        return sorted(name for name, entry in self.overview()["projects"].items() if entry["roots"])

    def written(self, project: str) -> int:
        return int(self.overview()["projects"].get(project, UNLISTED)["written"])

    def record(self, project: str) -> Record:
        """Not to be changed: it is kept, and parsed again only when its bytes differ."""
        key = _record_key(project)
        content = self.store.read(key)
        known = self._parsed.get(key)
        if not known or known[0] != content:
            known = self._parsed[key] = content, self._record(key, content)
        return known[1]

    def change(self, project: str, edit: Callable[[Record], object]) -> Record:
        """Apply `edit` to the latest record, with no other publisher in between."""
        key = _record_key(project)
        outcome: list[tuple[bytes | None, Record]] = []

        def apply(content: bytes | None) -> bytes | None:
            known = self._parsed.get(key)
            same = known and known[0] == content
            record = known[1].copy() if known and same else self._record(key, content)
            before = record.serial, list(record.trash)
            edit(record)
            new = None if (record.serial, record.trash) == before else record.to_bytes()
            outcome[:] = [(new or content, record)]
            return new

        self.store.update(key, apply)
        self._parsed[key] = outcome[0]
        return outcome[0][1]

    def store_papers(self, upload: Upload) -> None:
        """Put the wheel's metadata, provenance and statement where the wheel's key says."""
        key, wheel = key_of(upload.file), upload.wheel
        self.store.write(key + METADATA, wheel.metadata_bytes)
        if wheel.provenance:
            self.store.write(key + PROVENANCE, wheel.provenance.model_dump_json(indent=2).encode())
        if (statement := statement_path(wheel.path)).is_file():
            self.store.write(key + STATEMENT, statement.read_bytes())

    def provenance(self, file: IndexFile) -> Provenance | None:
        key = key_of(file) + PROVENANCE
        content = self.store.read(key)
        return validate(Provenance, self._json(key, content), key) if content else None

    def statement(self, file: IndexFile) -> bytes | None:
        return self.store.read(key_of(file) + STATEMENT)

    def _overview(self, content: bytes | None) -> Document:
        document = self._json(OVERVIEW, content)
        if content is not None and not is_ours(content):
            raise self._damaged(OVERVIEW)
        return {"serial": 0, "projects": {}, **document}

    def _record(self, key: str, content: bytes | None) -> Record:
        try:
            return Record(self._json(key, content))
        except (TypeError, KeyError, ValueError):
            raise self._damaged(key) from None

    def _json(self, key: str, content: bytes | None) -> Document:
        try:
            document: Document = {} if content is None else json.loads(content)
            version = document.get("format", FORMAT)
        except (ValueError, AttributeError):
            raise self._damaged(key) from None
        if version != FORMAT:
            where = f"{self.store.location}/{key}"
            raise InputError(f"{where} has format {version}", "Upgrade wheelfactory to read it.")
        return document

    def _damaged(self, key: str) -> PublishError:
        return PublishError(
            f"{self.store.location}/{key} is damaged, or was not written by wheelfactory",
            "Restore it, or move it away and publish the wheels under files/ again.",
        )


def _record_key(project: str) -> str:
    return f"catalog/{project_name(project)}.json"
