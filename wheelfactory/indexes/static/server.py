"""A static index over HTTP: read-only, with ranges, JSON by negotiation and an optional login."""

import asyncio
import base64
import contextlib
import logging
import secrets
import socket
from pathlib import Path
from urllib.parse import quote

from aiohttp import web
from aiohttp.abc import AbstractStreamWriter

from wheelfactory.errors import InputError
from wheelfactory.indexes.base import Index
from wheelfactory.indexes.index_file import CHANNEL, project_name
from wheelfactory.indexes.static.index import StaticIndex, existing_static
from wheelfactory.indexes.static.stores import CONTENT_TYPES, FolderStore

JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"
TOP_LEVEL = ("index.html", "catalog.json", "catalog", "history", "landing", "files", "simple")
PAGE_HEADERS = {"Cache-Control": "no-cache", "Vary": "Accept", "X-Content-Type-Options": "nosniff"}
WHEEL_HEADERS = {
    "Cache-Control": "max-age=31536000, immutable",
    "Content-Type": CONTENT_TYPES[".whl"],
}
BACKLOG = 2048
SHUTDOWN_SECONDS = 5

log = logging.getLogger(__name__)


class WheelResponse(web.FileResponse):
    """Sends a wheel with sendfile. Through Python, fifty installs would keep a core busy."""

    async def prepare(self, request: web.BaseRequest) -> AbstractStreamWriter | None:
        # aiohttp refuses a request for several ranges. HTTP lets us answer with the whole file.
        if "," in request.headers.get("Range", ""):
            headers = request.headers.copy()
            del headers["Range"]
            request = request.clone(headers=headers)
        return await super().prepare(request)


def folder_of(index: Index) -> Path:
    advice = "Name the folder of a static index."
    if not isinstance(index, StaticIndex) or not isinstance(index.store, FolderStore):
        raise InputError(f"cannot serve {index}: it is not a folder", advice)
    existing_static(index, "serve", advice)
    return index.store.root


def make_app(root: Path, login: tuple[str, str] | None = None) -> web.Application:
    root = root.resolve()

    async def answer(request: web.Request) -> web.StreamResponse:
        if login and not _is_logged_in(request, login):
            challenge = {"WWW-Authenticate": 'Basic realm="wheelfactory", charset="UTF-8"'}
            return web.Response(status=401, text="A login is needed.\n", headers=challenge)
        key, accept = request.match_info["key"], request.headers.get("Accept", "")
        try:
            # In a thread: the folder may be on a slow network disk.
            return await asyncio.to_thread(_respond, root, key, accept)
        except (OSError, ValueError, InputError):
            return web.Response(status=404, text="Not found.\n")

    app = web.Application()
    app.router.add_get("/{key:.*}", answer)
    return app


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"{port} is not a port", "Choose one up to 65535, or 0 for any free one.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = f"cannot listen on {host}:{port}: {error.strerror}"
        raise InputError(cause, "Choose another --host or --port; 0 takes a free port.") from None


def serve(app: web.Application, listener: socket.socket, log_requests: bool = False) -> None:
    """Serve an index until Ctrl-C or SIGTERM."""
    web.run_app(
        app,
        sock=listener,
        backlog=BACKLOG,
        print=None,
        access_log=log if log_requests else None,
        access_log_format='%a "%r" %s %b',
        shutdown_timeout=SHUTDOWN_SECONDS,
    )


def _is_logged_in(request: web.Request, login: tuple[str, str]) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    expected = base64.b64encode(":".join(login).encode())
    is_basic = scheme.lower() == "basic" and given.isascii()
    return is_basic and secrets.compare_digest(given.encode(), expected)


def _respond(root: Path, key: str, accept: str) -> web.StreamResponse:
    parts = key.removesuffix("/").split("/") if key else []
    is_project = parts[-2:-1] == ["simple"] and not parts[-1].startswith("index.")
    if is_project and (name := project_name(parts[-1])) != parts[-1]:
        return _redirect(f"../{name}/" if key.endswith("/") else f"{name}/")
    path = _inside(root, parts)
    if path.is_dir():
        if parts and not key.endswith("/"):
            return _redirect(f"{quote(parts[-1])}/")
        kind = _negotiate(accept) if parts else "text/html"
        page = _inside(root, [*parts, "index.json" if kind == JSON else "index.html"])
        return _page(page, CONTENT_TYPES[".html"] if kind == "text/html" else kind)
    if path.suffix == ".whl":
        return WheelResponse(path, headers=WHEEL_HEADERS)
    return _page(path, CONTENT_TYPES.get(path.suffix, "application/octet-stream"))


def _page(path: Path, content_type: str) -> web.Response:
    """Send a page, never as "not modified": a file's time is too coarse for publishes."""
    headers = {**PAGE_HEADERS, "Content-Type": content_type}
    return web.Response(body=path.read_bytes(), headers=headers)


def _redirect(location: str) -> web.Response:
    return web.Response(status=301, headers={"Location": location})


def _inside(root: Path, parts: list[str]) -> Path:
    """Resolve a path to a file of the index: nothing hidden, outside, or linked outside."""
    path = root.joinpath(*parts).resolve(strict=True)
    is_ours = not parts or parts[0] in TOP_LEVEL or CHANNEL.fullmatch(parts[0])
    if not is_ours or not path.is_relative_to(root) or any(p[:1] in ("", ".") for p in parts):
        raise FileNotFoundError
    return path


def _negotiate(accept: str) -> str:
    """The type that the client rates highest. HTML, for one that names none of them."""
    ratings = {"text/html": 0.0001}
    for item in accept.lower().replace("simple.latest+", "simple.v1+").split(","):
        kind, *parameters = (part.strip() for part in item.split(";"))
        if kind in (JSON, HTML, "text/html"):
            quality = next((each[2:] for each in parameters if each.startswith("q=")), "1")
            with contextlib.suppress(ValueError):
                ratings[kind] = float(quality)
    return max(ratings, key=lambda kind: (ratings[kind], kind == JSON))
