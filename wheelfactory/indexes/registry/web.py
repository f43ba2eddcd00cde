"""An index at a URL: a static one that a web server offers, or else a registry."""

import re
from functools import partial
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote, urlsplit

import httpx

from wheelfactory.errors import InputError, PublishError
from wheelfactory.indexes.base import Advance, Index
from wheelfactory.indexes.index_file import CHANNEL
from wheelfactory.indexes.registry import artifact_registry
from wheelfactory.indexes.registry.client import Client
from wheelfactory.indexes.registry.index import Registry, addresses
from wheelfactory.indexes.static import catalog
from wheelfactory.indexes.static.index import StaticIndex
from wheelfactory.indexes.static.stores import Change, Store
from wheelfactory.spec.index import IndexSettings
from wheelfactory.spec.options import IndexOptions


class WebStore(Store):
    def __init__(self, url: str, client: Client) -> None:
        self.url, self.location, self.client = url, url.rstrip("/"), client

    def read(self, key: str) -> bytes | None:
        # A bucket that cannot be listed answers 403 for a missing file. The overview tells which
        # records exist. Of a wheel's sidecars, and of a history, any may be missing.
        if key.startswith("catalog/") and Path(key).stem not in catalog.Catalog(self).projects():
            return None
        missing = (404,) if key.startswith("catalog") else (403, 404)
        reply = self.client.get(self.url + quote(key), missing=missing, follow_redirects=True)
        return reply.content if reply else None

    def fetch(self, key: str, path: Path) -> None:
        if not self.client.get(self.url + quote(key), to=path, follow_redirects=True):
            raise PublishError(f"{self.location} lists {key}, but does not have it")

    def serves_folders(self) -> bool:
        url = f"{self.url}simple/"
        request = partial(self.client.send, "GET", url, follow_redirects=True)
        return self.client.retry(url, request).is_success

    def put(self, key: str, path: Path, advance: Advance) -> None:
        self.check_writable()

    def update(self, key: str, change: Change) -> None:
        self.check_writable()

    def delete(self, key: str) -> None:
        self.check_writable()

    def check_writable(self) -> NoReturn:
        raise InputError(
            f"{self.location} offers a static index, which cannot be changed over HTTP",
            "Name the folder or bucket behind it, and put this URL in its `install-url`.",
        )


def open_web_index(
    name: str,
    url: str,
    config: IndexSettings,
    options: IndexOptions,
    companion: catalog.Catalog | None,
) -> Index:
    """Open an index over HTTP, asking the server what it is unless the URL tells."""
    _check_url(url)
    client = Client(addresses(url).upload, config, options.project, options.offline)
    pages = "simple"
    if not options.offline and not artifact_registry.parse_repository(url):
        for root in _roots(client):
            reply = _ask_for_catalog(client, root)
            if reply.is_success and catalog.is_ours(reply.content):
                index = StaticIndex(name, config, WebStore(root, client))
                index.client = client
                return index
            if "X-Devpi-Server-Version" in reply.headers:
                pages = "+simple"
    return Registry(name, config, addresses(url, pages), client, companion)


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.hostname and parts.port != 0 and "@" not in url.partition(parts.netloc)[2]
    except ValueError:
        valid = False
    if not valid:
        shown = re.sub(r"//.*@", "//", url)
        fix = "Write it like https://HOST/PATH/, and percent-encode a password in it."
        raise InputError(f"{shown} is not a valid URL", fix)


def _roots(client: Client) -> list[str]:
    """Where a static index's catalog would be. A channel's URL leads to the whole index."""
    parent, _, last = client.url.rstrip("/").rpartition("/")
    return [client.url, f"{parent}/"] if CHANNEL.fullmatch(last) else [client.url]


def _ask_for_catalog(client: Client, root: str) -> httpx.Response:
    return client.retry(root, partial(client.send, "GET", root + catalog.OVERVIEW))
