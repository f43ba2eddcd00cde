"""A static index over HTTP: read-only, with ranges, JSON by negotiation and an optional login."""

import base64
import contextlib
import secrets
import socket
from pathlib import Path
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from wheelfactory.errors import InputError
from wheelfactory.indexes.base import Index
from wheelfactory.indexes.index_file import CHANNEL, project_name
from wheelfactory.indexes.static import StaticIndex, existing_static
from wheelfactory.indexes.stores import CHUNK, CONTENT_TYPES, FolderStore

JSON = "application/vnd.pypi.simple.v1+json"
HTML = "application/vnd.pypi.simple.v1+html"
TOP_LEVEL = ("index.html", "catalog.json", "catalog", "history", "landing", "files", "simple")
PAGE_HEADERS = {"Cache-Control": "no-cache", "Vary": "Accept", "X-Content-Type-Options": "nosniff"}


class WheelResponse(FileResponse):
    chunk_size = CHUNK


def folder_of(index: Index) -> Path:
    advice = "Name the folder of a static index."
    if not isinstance(index, StaticIndex) or not isinstance(index.store, FolderStore):
        raise InputError(f"cannot serve {index}: it is not a folder", advice)
    existing_static(index, "serve", advice)
    return index.store.root


def make_app(root: Path, login: tuple[str, str] | None = None) -> Starlette:
    root = root.resolve()

    def answer(request: Request) -> Response:
        if login and not _is_logged_in(request, login):
            challenge = {"WWW-Authenticate": 'Basic realm="wheelfactory", charset="UTF-8"'}
            return PlainTextResponse("A login is needed.\n", 401, challenge)
        try:
            return _respond(root, request.path_params["key"], request.headers.get("Accept", ""))
        except (OSError, ValueError, InputError):
            return PlainTextResponse("Not found.\n", 404)

    return Starlette(routes=[Route("/{key:path}", answer)])


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputError(f"{port} is not a port", "Choose one up to 65535, or 0 for any free one.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = f"cannot listen on {host}:{port}: {error.strerror}"
        raise InputError(cause, "Choose another --host or --port; 0 takes a free port.") from None


def serve(app: Starlette, listener: socket.socket, log_requests: bool = False) -> None:
    """Until Ctrl-C or SIGTERM."""
    level = "info" if log_requests else "warning"
    config = uvicorn.Config(app, log_level=level, lifespan="off", timeout_graceful_shutdown=5)
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _is_logged_in(request: Request, login: tuple[str, str]) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    expected = base64.b64encode(":".join(login).encode())
    return scheme.lower() == "basic" and secrets.compare_digest(given.encode(), expected)


def _respond(root: Path, key: str, accept: str) -> Response:
    parts = key.removesuffix("/").split("/") if key else []
    is_project = parts[-2:-1] == ["simple"] and not parts[-1].startswith("index.")
    if is_project and (name := project_name(parts[-1])) != parts[-1]:
        return RedirectResponse(f"../{name}/" if key.endswith("/") else f"{name}/", 301)
    path = _inside(root, parts)
    if path.is_dir():
        if parts and not key.endswith("/"):
            return RedirectResponse(f"{quote(parts[-1])}/", 301)
        kind = _negotiate(accept) if parts else "text/html"
        page = _inside(root, [*parts, "index.json" if kind == JSON else "index.html"])
        return Response(page.read_bytes(), headers=PAGE_HEADERS, media_type=kind)
    if path.suffix == ".whl":
        headers = {"Cache-Control": "max-age=31536000, immutable"}
        return WheelResponse(path, 200, headers, CONTENT_TYPES[".whl"], stat_result=path.stat())
    # Read in one go: a publisher may replace the file between a look at its size and a read.
    return Response(path.read_bytes(), 200, PAGE_HEADERS, CONTENT_TYPES.get(path.suffix))


def _inside(root: Path, parts: list[str]) -> Path:
    """Only the index's own files: nothing hidden, nothing beside them, no link that leads out."""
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
