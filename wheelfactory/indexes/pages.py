"""A static index's pages: the simple API in HTML and JSON, and the landing page.

Each page starts with the serial of the record that it shows, and is only ever replaced by a
later one. So publishers need no common lock, and a slow one cannot hide a quick one's wheel.
"""

import json
import re
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

from wheelfactory.errors import InputError
from wheelfactory.indexes.base import IndexFile
from wheelfactory.indexes.catalog import Catalog, Record, folder_of, roots_of
from wheelfactory.indexes.stores import Store

API_VERSION = "1.1"
LANDING_PAGE = Path(__file__).with_name("landing.html")
_SERIAL = re.compile(rb'(?:<!--SERIAL |"_last-serial":)(\d+)')
_PLAIN_NAME = re.compile(r"[\w.+-]+", re.ASCII)


def write_pages(catalog: Catalog, project: str, record: Record) -> None:
    """Bring the project's pages up to `record`, with whatever an interrupted run left undone."""
    store, written = catalog.store, catalog.written(project)
    stale = [root for root, serial in record.changed.items() if serial > written]
    if not stale:
        return
    listed: dict[str, list[IndexFile]] = {}
    for file in record.files:
        for root in roots_of(file):
            listed.setdefault(root, []).append(file)
    overview = catalog.note(project, serial=record.serial, roots=sorted(listed))
    for root in stale:
        _write_project(store, root, project, listed.get(root, []), record.serial)
    for root in {"", *stale}:
        names = sorted(name for name, each in overview["projects"].items() if root in each["roots"])
        _write_project_list(store, root, names, overview["serial"])
    store.update("index.html", _landing_page)
    catalog.note(project, written=record.serial)


def check_no_foreign_pages(store: Store) -> None:
    """An index that another tool keeps would lose its wheels from the pages that we write."""
    content = store.read("simple/index.html")
    if content is not None and not _SERIAL.search(content[:200]):
        raise InputError(
            f"{store.location} holds an index that wheelfactory did not write",
            "Publish to a new folder, and publish the old wheels there too.",
        )


def link(project: str, file: IndexFile) -> str:
    """Relative to the index. S3 and CloudFront refuse a bare `+`."""
    name = file.filename
    quoted = name.replace("+", "%2B") if _PLAIN_NAME.fullmatch(name) else quote(name, safe="")
    return folder_of(project, file.sha256) + quoted


def _write_project(
    store: Store, root: str, project: str, listed: Sequence[IndexFile], serial: int
) -> None:
    up = "../../../" if root else "../../"
    links = [(up + link(project, file), file) for file in listed]
    document = {
        "name": project,
        "versions": list(dict.fromkeys(file.version for file in listed)),
        "files": [_file_json(*each) for each in links],
    }
    anchors = (_anchor(*each) for each in links)
    _write_both(store, f"{root}/simple/{project}", serial, project, anchors, document)


def _write_project_list(store: Store, root: str, names: Sequence[str], serial: int) -> None:
    anchors = (f'<a href="{name}/">{name}</a>' for name in names)
    document = {"projects": [{"name": name} for name in names]}
    _write_both(store, f"{root}/simple", serial, "Projects", anchors, document)


def _write_both(
    store: Store,
    folder: str,
    serial: int,
    title: str,
    anchors: Iterable[str],
    document: dict[str, Any],
) -> None:
    body = "<br>\n".join(anchors)
    html = (
        f'<!DOCTYPE html>\n<!--SERIAL {serial}-->\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="{API_VERSION}">\n'
        f"<title>{title}</title></head><body>\n{body}\n</body></html>\n"
    )
    meta = {"api-version": API_VERSION, "_last-serial": serial}
    as_json = json.dumps({"meta": meta, **document}, separators=(",", ":"))
    _write_if_later(store, f"{folder.lstrip('/')}/index.html", serial, html.encode())
    _write_if_later(store, f"{folder.lstrip('/')}/index.json", serial, as_json.encode())


def _write_if_later(store: Store, key: str, serial: int, content: bytes) -> None:
    def change(old: bytes | None) -> bytes | None:
        shown = _SERIAL.search(old[:200]) if old else None
        return None if shown and int(shown[1]) >= serial else content

    store.update(key, change)


def _anchor(url: str, file: IndexFile) -> str:
    digest = f"sha256={file.metadata_sha256}"
    attributes = f'data-core-metadata="{digest}" data-dist-info-metadata="{digest}"'
    if file.requires_python:
        attributes += f' data-requires-python="{escape(file.requires_python)}"'
    if file.yanked:
        attributes += f' data-yanked="{escape(file.yank_reason)}"'
    return f'<a href="{url}#sha256={file.sha256}" {attributes}>{escape(file.filename)}</a>'


def _file_json(url: str, file: IndexFile) -> dict[str, Any]:
    # No `dist-info-metadata` here: pip 22.3 to 23.1 crash on that key's hashes (PEP 714).
    return {
        "filename": file.filename,
        "url": url,
        "hashes": {"sha256": file.sha256},
        "size": file.size,
        "upload-time": file.upload_time,
        "requires-python": file.requires_python,
        "core-metadata": {"sha256": file.metadata_sha256},
        "yanked": (file.yank_reason or True) if file.yanked else False,
    }


def _landing_page(old: bytes | None) -> bytes | None:
    """A page that the owner put there stays."""
    new = LANDING_PAGE.read_bytes()
    ours = old is None or b'name="generator" content="wheelfactory"' in old
    return new if ours and old != new else None
