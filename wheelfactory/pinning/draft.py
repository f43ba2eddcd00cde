"""Changes to a manifest, its lock and its patches, held in memory until all of them are ready."""

import contextlib
import re
import shutil
import time
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable, Table

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.sources.patches import patch_bytes
from wheelfactory.spec import documents
from wheelfactory.spec.manifest import LOCK, Manifest, canonical, parse_manifest, same_image
from wheelfactory.spec.provenance import PatchRecord

EMPTY = "format = 1\n"


@dataclass(frozen=True)
class Change:
    kind: str  # commit, version, patch, image, requirement or date.
    name: str
    old: str | None
    new: str | None
    summary: str
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n    ".join([f"{self.name}: {self.summary}", *self.details])


class Draft:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.changes: list[Change] = []
        self._patches: dict[Path, bytes] = {}
        self._before = self._on_disk()
        if path.exists():
            parse_manifest(documents.read_toml(path), path)  # For its messages.
        self._document: Any = tomlkit.parse(self._before[0] or EMPTY)
        self.lock = self._before[1]

    @property
    def manifest(self) -> Manifest:
        return parse_manifest(self._document.unwrap(), self.path)

    def set(self, table: str, name: str, **values: Any) -> None:
        """Set the keys of an entry, which is added if need be. None removes a key."""
        entry = self._entry(table, name)
        for key, value in values.items():
            if value is None:
                entry.pop(key, None)
            elif key not in entry:
                _append(entry, key, value)
            elif entry[key] != value:
                entry[key] = value

    def set_patch(self, name: str, number: int, origin: str, file: str) -> None:
        entry = self._entry("sources", name)
        if isinstance(entry["patches"], str):
            entry["patches"] = [entry["patches"]]
        if isinstance(entry["patches"][number], str):
            entry["patches"][number] = patch_table(origin, file)
        else:
            entry["patches"][number]["file"] = file

    def set_image(self, tag: str, digest: str) -> None:
        images = self._document.setdefault("images", tomlkit.table())
        key = next((key for key in images if same_image(key, tag)), tag)
        if (old := str(images.get(key, ""))) != digest:
            images[key] = digest
            summary = f"{old[:19] or 'not pinned'} -> {digest[:19]}"
            self.changes.append(Change("image", tag, old or None, digest, summary))

    def set_conda_date(self, day: date) -> None:
        if (old := self.manifest.conda_date) != day:
            self._document["conda-date"] = day
            before = str(old) if old else None
            summary = f"{before or 'not pinned'} -> {day}"
            self.changes.append(Change("date", "conda-forge", before, str(day), summary))

    def freeze(self, name: str, patch: PatchRecord) -> str:
        """The dated file that will hold a patch. An earlier file is never replaced."""
        words = re.sub(r"^(\d{4}-\d\d-\d\d-|.*#)|(/head|\.patch|\.diff)$", "", patch.name)
        slug = re.sub(r"[^A-Za-z0-9_]+", "-", words).strip("-")[:80]
        stem, data = f"{time.strftime('%Y-%m-%d', time.gmtime())}-{slug}", patch_bytes(patch)
        path = Path("patches", canonical(name), f"{stem}.patch")
        taken = self.path.parent / path
        if self._patches.get(path, taken.read_bytes() if taken.exists() else data) != data:
            path = path.with_name(f"{stem}-{patch.sha256[:8]}.patch")
        self._patches[path] = data
        return path.as_posix()

    @property
    def modified(self) -> bool:
        return (tomlkit.dumps(self._document), self.lock) != self._before or any(
            not (self.path.parent / path).exists() for path in self._patches
        )

    def save(self, folder: Path | None = None) -> list[Path]:
        """Write every file or none, beside the manifest or in a copy of its folder."""
        if folder is None and self._on_disk() != self._before:
            raise InputError(f"{self.path} or its lock was edited meanwhile", "Run bump again.")
        folder = folder or self.path.parent
        contents = {folder / path: data for path, data in self._patches.items()}
        # The manifest goes last: until then, nothing refers to the new files.
        texts = {LOCK: self.lock, Path(self.path.name): tomlkit.dumps(self._document)}
        for (path, text), before in zip(texts.items(), reversed(self._before), strict=True):
            if text is not None and text != before:
                contents[folder / path] = _with_line_ends_of(folder / path, text)
        _write_all(contents)
        return list(contents)

    def _on_disk(self) -> tuple[str | None, str | None]:
        manifest, lock = (
            files.read_text(path) if path.exists() else None
            for path in (self.path, self.path.parent / LOCK)
        )
        return manifest, lock

    def _entry(self, table: str, name: str) -> Any:
        if table not in self._document:
            self._document[table] = tomlkit.table(is_super_table=True)
        key = next(
            (key for key in self._document[table] if canonical(key) == canonical(name)), name
        )
        if key not in self._document[table]:
            inline = isinstance(self._document[table], InlineTable)
            self._document[table][key] = tomlkit.inline_table() if inline else tomlkit.table()
        return self._document[table][key]


def patch_table(origin: str | None, file: str | None) -> InlineTable | str:
    if not origin or not file:
        return str(origin or file)
    table = tomlkit.inline_table()
    table.update({"from": origin, "file": file})
    return table


def _append(entry: Any, key: str, value: Any) -> None:
    """tomlkit would put a new key after the comments that introduce the next table."""
    body = entry.value.body if isinstance(entry, Table) else []
    trailing = []
    while body and body[-1][0] is None:
        trailing.append(body.pop())
    entry[key] = value
    body.extend(reversed(trailing))


def _with_line_ends_of(path: Path, text: str) -> bytes:
    windows = path.exists() and b"\r" in path.read_bytes()
    return text.replace("\n", "\r\n" if windows else "\n").encode()


def _write_all(contents: dict[Path, bytes]) -> None:
    """All are written beside their places before any is renamed, so a full disk changes nothing."""
    with contextlib.ExitStack() as renames:
        for path, data in reversed(contents.items()):
            partial = renames.enter_context(files.atomic(path.resolve()))
            partial.write_bytes(data)
            if path.exists():
                shutil.copymode(path, partial)
