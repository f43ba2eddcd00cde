"""Compiler caches that a build cannot reach itself, since it has no network and no credentials."""

import contextlib
import http.server
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from wheelfactory import network, urls
from wheelfactory.compiler.sockets import serving


class Entries(Protocol):
    """ccache's entries, by their keys."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, entry: bytes) -> None: ...


def entry_name(key: str) -> str:
    """Where ccache keeps an entry in a remote store."""
    return f"{key[:2]}/{key[2:]}"


class TeamServer:
    """A store that takes GET and PUT. One that fails costs a warning, and is not asked again."""

    def __init__(self, url: str, warn: Callable[[str], None]) -> None:
        url = urls.take_login(url)
        login = urls.login_for(url)
        auth = (login.username, login.password or "") if login else None
        self._client = network.client(base_url=url, auth=auth)
        self._warn = warn
        self._failed = False

    def get(self, key: str) -> bytes | None:
        return self._request("GET", key, None)

    def put(self, key: str, entry: bytes) -> None:
        self._request("PUT", key, entry)

    def close(self) -> None:
        self._client.close()

    def _request(self, method: str, key: str, entry: bytes | None) -> bytes | None:
        import httpx  # Slow to load, and most runs have no remote store.

        if self._failed:
            return None
        try:
            reply = self._client.request(method, entry_name(key), content=entry)
        except httpx.HTTPError as error:
            self._give_up(f"it did not answer ({error})")
            return None
        # A refused PUT is no fault: the store may well be read-only.
        if method == "GET" and (reply.status_code in (401, 403) or reply.is_server_error):
            self._give_up(f"it answered {reply.status_code}")
        return reply.content if reply.status_code == 200 else None

    def _give_up(self, why: str) -> None:
        if not self._failed:
            self._failed = True
            self._warn(urls.redact(f"the remote cache was not used: {why}"))


@contextlib.contextmanager
def relay(socket: Path, entries: Entries) -> Iterator[None]:
    """Answer the HTTP requests that a build's ccache sends to the socket."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def answer(self) -> None:
            key, entry = self.path.replace("/", ""), None
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if re.fullmatch(r"[0-9a-z]{8,}", key):
                if self.command == "GET":
                    entry = entries.get(key)
                elif sent:
                    entries.put(key, sent)
            self.send_response_only(200 if entry or sent else 404)
            self.send_header("Content-Length", str(len(entry or b"")))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(entry or b"")

        do_GET = do_HEAD = do_PUT = answer

    with serving(socket, Handler):
        yield
