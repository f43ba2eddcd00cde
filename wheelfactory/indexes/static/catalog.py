"""The record of what a static index, or a registry's companion, holds.

A project's record is one file, and changing it is the commit. Wheels are stored first, under
their hash; pages are made from the record afterwards. Adding a wheel reads no other.
"""

import copy
import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from wheelfactory.errors import InputError, PublishError
from wheelfactory.indexes.index_file import IndexFile, project_name
from wheelfactory.indexes.static.stores import Store
from wheelfactory.spec.builds import provenance

FORMAT = 1  # Of the overview and the history.
RECORD_FORMAT = 2  # An entry has the fields of `IndexFile`, so a new field needs a new format.
OVERVIEW = "catalog.json"
Document = dict[str, Any]
UNLISTED: Document = {"serial": 0, "roots": [], "written": 0}


def folder_of(project: str, sha256: str | None) -> str:
    return f"files/{project}/{(sha256 or '')[:12]}/"


def key_of(file: IndexFile) -> str:
    return folder_of(file.project, file.sha256) + file.filename


def roots_of(file: IndexFile) -> tuple[str, ...]:
    """Where a wheel is listed. The empty name is the root that is tied to no target."""
    if file.channel and file.channel_only:
        return file.channels
    return ("", *file.channels)


def next_serial(serial: int) -> int:
    """Serials follow the clock, so they keep rising even if a record is restored from a backup."""
    return max(serial + 1, time.time_ns() // 10**6)


class Record:
    """One project's wheels. Each entry has the serial of the change that added it."""

    def __init__(self, document: Document) -> None:
        self.serial: int = document.get("serial", 0)
        self.edited: int = document.get("edited", 0)  # The last change to a listed wheel.
        self.changed: dict[str, int] = document.get("changed", {})  # Root to its last serial.
        self.entries: list[Document] = document.get("files", [])
        self.trash: list[str] = document.get("trash", [])  # Unlisted, and still to be deleted.
        self.files = [self._file(entry) for entry in self.entries]

    def put(self, file: IndexFile) -> None:
        """Add a wheel, or replace what is known of it."""
        self._touch(file)
        fields = {
            name: value
            for name, value in file._asdict().items()
            if name != "url" and value != IndexFile._field_defaults.get(name)
        }
        position = self._positions.get((file.filename, file.sha256))
        if position is None:
            self._positions[file.filename, file.sha256] = len(self.files)
            self.entries.append({**fields, "added": self.serial})
            self.files.append(file)
        else:
            self.entries[position] = {**fields, "added": self.entries[position]["added"]}
            self.files[position] = file
            self.edited = self.serial
        if self.trash:
            self.trash = [key for key in self.trash if key != key_of(file)]

    def drop(self, doomed: Iterable[IndexFile]) -> None:
        """Unlist wheels. Their keys stay in `trash` until their files are deleted."""
        names = {(file.filename, file.sha256) for file in doomed}
        pairs = list(zip(self.entries, self.files, strict=True))
        self.entries, self.files = [], []
        dropped = []
        for entry, file in pairs:
            if (file.filename, file.sha256) in names:
                dropped.append(file)
            else:
                self.entries.append(entry)
                self.files.append(file)
        if dropped:
            self._touch(*dropped)
            self.trash += map(key_of, dropped)
            self.__dict__.pop("_positions", None)

    def listing(self) -> Iterator[tuple[int, IndexFile]]:
        """Each wheel, after the serial that added it."""
        return zip((entry["added"] for entry in self.entries), self.files, strict=True)

    def find(self, file: IndexFile) -> IndexFile | None:
        position = self._positions.get((file.filename, file.sha256))
        return None if position is None else self.files[position]

    def copy(self) -> "Record":
        other = copy.copy(self)
        other.__dict__.update({name: copy.copy(value) for name, value in vars(self).items()})
        return other

    def to_bytes(self) -> bytes:
        fields = {"serial": self.serial, "edited": self.edited, "changed": self.changed}
        return dump({"format": RECORD_FORMAT, **fields, "trash": self.trash, "files": self.entries})

    @cached_property
    def _positions(self) -> dict[tuple[str, str | None], int]:
        return {(file.filename, file.sha256): number for number, file in enumerate(self.files)}

    def _touch(self, *changed: IndexFile) -> None:
        self.serial = next_serial(self.serial)
        for roots in dict.fromkeys(map(roots_of, changed)):
            self.changed.update(dict.fromkeys(roots, self.serial))

    def _file(self, entry: Document) -> IndexFile:
        # In the tuple's order: keywords would take several times as long to match.
        fields = {"filename": entry["filename"], **IndexFile._field_defaults, **entry}
        del fields["added"]
        return IndexFile._make(fields.values())


def dump(document: Document) -> bytes:
    stamped = {"generator": "wheelfactory", "format": FORMAT, **document}
    return json.dumps(stamped, separators=(",", ":"), check_circular=False).encode()


def parse(store: Store, key: str, content: bytes | None) -> Document:
    """One of the index's JSON files. Empty if it is missing."""
    try:
        document: Document = {} if content is None else json.loads(content)
        version = document.get("format", FORMAT)
    except (ValueError, AttributeError, RecursionError):
        raise damaged(store, key) from None
    if version not in _readable_formats(key):
        where = f"{store.location}/{key}"
        raise InputError(f"{where} has format {version}", "Upgrade wheelfactory to read it.")
    return document


def _readable_formats(key: str) -> Sequence[int]:
    if key.endswith(".provenance.json"):
        return provenance.FORMATS  # It is stored as the wheel has it.
    if key.startswith("catalog/"):
        return (1, RECORD_FORMAT)
    return (FORMAT,)


def _upgraded(record: Document) -> Document:
    """Move into each entry the fields that format 1 kept in a table, by the wheel's hash."""
    if record.get("format") == 1:
        details = record.pop("details", {})
        for entry in record.get("files", []):
            entry.update(details.get(entry["sha256"], {}))
    return record


def damaged(store: Store, key: str) -> PublishError:
    return PublishError(
        f"{store.location}/{key} is damaged, or was not written by wheelfactory",
        "Restore it, or move it away and publish the wheels under files/ again.",
    )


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
        """Read a project's record. Do not change it: it is reused while its bytes stay the same."""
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
            if known and known[0] == content:
                record = known[1].copy()
            else:
                record = self._record(key, content)
            before = record.serial, list(record.trash)
            edit(record)
            new = None if (record.serial, record.trash) == before else record.to_bytes()
            outcome[:] = [(new or content, record)]
            return new

        self.store.update(key, apply)
        self._parsed[key] = outcome[0]
        return outcome[0][1]

    def _overview(self, content: bytes | None) -> Document:
        document = parse(self.store, OVERVIEW, content)
        if content is not None and not is_ours(content):
            raise damaged(self.store, OVERVIEW)
        return {"serial": 0, "projects": {}, **document}

    def _record(self, key: str, content: bytes | None) -> Record:
        try:
            return Record(_upgraded(parse(self.store, key, content)))
        except (TypeError, KeyError, ValueError, AttributeError):
            raise damaged(self.store, key) from None


def _record_key(project: str) -> str:
    return f"catalog/{project_name(project)}.json"
