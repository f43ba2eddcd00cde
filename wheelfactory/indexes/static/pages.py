"""A static index's pages: the simple API in HTML and JSON.

Each page starts with the serial of the record that it shows, and is only ever replaced by a
later one. So publishers need no common lock, and a slow one cannot hide a quick one's wheel.
"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from typing import NamedTuple
from urllib.parse import quote

from wheelfactory.errors import InputError
from wheelfactory.indexes.index_file import IndexFile
from wheelfactory.indexes.static.catalog import Catalog, Record, folder_of, roots_of
from wheelfactory.indexes.static.stores import Store

API_VERSION = "1.1"
_SERIAL = re.compile(rb'(?:<!--SERIAL |"_last-serial":)(\d+)')
_FIRST_HASH = re.compile(rb"sha256\W+([0-9a-f]{64})")  # In a wheel's line, its own.
_ENCODER = json.JSONEncoder(separators=(",", ":"))  # json.dumps would make one for each line.
_PLAIN_NAME = re.compile(r"[\w.+-]+", re.ASCII)
Listing = list[tuple[int, IndexFile]]  # Each wheel with the serial that added it.
Line = Callable[[str, IndexFile], str]


def write_pages(catalog: Catalog, project: str, record: Record) -> None:
    """Bring the project's pages up to `record`, with whatever an interrupted run left undone."""
    store, written = catalog.store, catalog.written(project)
    stale = [root for root, serial in record.changed.items() if serial > written]
    if not stale:
        return
    listed: dict[str, Listing] = {}
    for added, file in record.listing():
        for root in roots_of(file):
            listed.setdefault(root, []).append((added, file))
    overview = catalog.note(project, serial=record.serial, roots=sorted(listed))
    for root in stale:
        _write_project(store, root, project, listed.get(root, []), record)
    for root in {"", *stale}:
        names = sorted(name for name, each in overview["projects"].items() if root in each["roots"])
        _write_project_list(store, root, names, overview["serial"])
    catalog.note(project, written=record.serial)


def check_no_foreign_pages(store: Store) -> None:
    """Refuse an index that another tool keeps, whose wheels our pages would drop."""
    content = store.read("simple/index.html")
    if content is not None and not _serial(content):
        raise InputError(
            f"{store.location} holds an index that wheelfactory did not write",
            "Publish to a new folder, and publish the old wheels there too.",
        )


def link(project: str, file: IndexFile) -> str:
    """Link to a wheel from the index's root, quoting `+` for S3 and CloudFront."""
    name = file.filename
    quoted = name.replace("+", "%2B") if _PLAIN_NAME.fullmatch(name) else quote(name, safe="")
    return folder_of(project, file.sha256) + quoted


class _Layout(NamedTuple):
    """A page's format: one line of head, a line for each item, and one line of tail."""

    head: str
    separator: bytes
    tail: bytes

    def page(self, lines: Iterable[str], kept: Iterable[bytes] = ()) -> bytes:
        # An earlier release could store a yank's reason that was not text.
        encoded = [line.encode(errors="replace") for line in lines]
        return b"\n".join([self.head.encode(), self.separator.join([*kept, *encoded]), self.tail])

    def lines(self, page: bytes) -> list[bytes]:
        body = page[page.find(b"\n") + 1 : page.rfind(b"\n")]
        return body.split(self.separator) if body else []


def _html(serial: int, title: str) -> _Layout:
    head = (
        f'<!DOCTYPE html><!--SERIAL {serial}--><html lang="en"><head><meta charset="utf-8">'
        f'<meta name="pypi:repository-version" content="{API_VERSION}">'
        f"<title>{title}</title></head><body>"
    )
    return _Layout(head, b"<br>\n", b"</body></html>")


def _json(serial: int, items: str, **fields: object) -> _Layout:
    meta = {"api-version": API_VERSION, "_last-serial": serial}
    return _Layout(compact({"meta": meta, **fields, items: []}).removesuffix("]}"), b",\n", b"]}")


def _write_project(store: Store, root: str, project: str, listed: Listing, record: Record) -> None:
    up = "../../../" if root else "../../"
    versions = list({file.version: None for _, file in listed})

    def change(layout: _Layout, line: Line, old: bytes | None) -> bytes | None:
        if (shown := _serial(old)) >= record.serial:
            return None
        # If wheels were only added or removed since, the other lines stay: they are slow to make.
        kept = layout.lines(old) if old and shown >= record.edited else []
        new = [file for added, file in listed if added > shown]
        if len(kept) + len(new) > len(listed):
            kept = _lines_of([file for added, file in listed if added <= shown], kept)
        if len(kept) + len(new) != len(listed):
            kept, new = [], [file for _, file in listed]
        return layout.page((line(up + link(project, file), file) for file in new), kept)

    html = _html(record.serial, project)
    as_json = _json(record.serial, "files", name=project, versions=versions)
    folder = f"{root}/simple/{project}".lstrip("/")
    store.update(f"{folder}/index.html", partial(change, html, _anchor))
    store.update(f"{folder}/index.json", partial(change, as_json, _file_json))


def _lines_of(wheels: Iterable[IndexFile], lines: Iterable[bytes]) -> list[bytes]:
    hashes = {(file.sha256 or "").encode() for file in wheels}
    return [line for line in lines if (found := _FIRST_HASH.search(line)) and found[1] in hashes]


def _write_project_list(store: Store, root: str, names: Sequence[str], serial: int) -> None:
    def change(page: bytes, old: bytes | None) -> bytes | None:
        return page if _serial(old) < serial else None

    html = _html(serial, "Projects").page(f'<a href="{name}/">{name}</a>' for name in names)
    as_json = _json(serial, "projects").page(compact({"name": name}) for name in names)
    folder = f"{root}/simple".lstrip("/")
    store.update(f"{folder}/index.html", partial(change, html))
    store.update(f"{folder}/index.json", partial(change, as_json))


def _serial(page: bytes | None) -> int:
    found = _SERIAL.search(page[:200]) if page else None
    return int(found[1]) if found else 0


def compact(value: object) -> str:
    return _ENCODER.encode(value)


def _anchor(url: str, file: IndexFile) -> str:
    digest = f"sha256={file.metadata_sha256}"
    attributes = f'data-core-metadata="{digest}" data-dist-info-metadata="{digest}"'
    if file.requires_python:
        attributes += f' data-requires-python="{escape(file.requires_python)}"'
    if file.yanked:
        attributes += f' data-yanked="{escape(file.yank_reason)}"'
    return f'<a href="{url}#sha256={file.sha256}" {attributes}>{escape(file.filename)}</a>'


def _file_json(url: str, file: IndexFile) -> str:
    # No `dist-info-metadata` here: pip 22.3 to 23.1 crash on that key's hashes (PEP 714).
    fields = {
        "filename": file.filename,
        "url": url,
        "hashes": {"sha256": file.sha256},
        "size": file.size,
        "upload-time": file.upload_time,
        "requires-python": file.requires_python,
        "core-metadata": {"sha256": file.metadata_sha256},
        "yanked": (file.yank_reason or True) if file.yanked else False,
    }
    return compact(fields)
