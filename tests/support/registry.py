"""A stand-in for Artifact Registry on loopback.

It has the replies that are on public record. Those that are not are fields, so that tests run
both ways. `faults` holds what goes wrong with the next uploads, and `page_faults` with look-ups.
"""

import base64
import contextlib
import hashlib
import mmap
import re
import socket
import tempfile
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote

USER = "oauth2accesstoken"
DUPLICATE = "Requested entity already exists.\n"


@dataclass
class StandIn:
    folder: Path
    url: str = ""  # Of the repository `main`.
    repositories: tuple = ("main", "cu130")
    writers: set = field(default_factory=lambda: {"s3cret-token"})
    readers: set = field(default_factory=set)
    user: str = USER
    public: bool = False
    anonymous_status: int = 401
    missing_repository_status: int = 404
    accepts_labels: bool = True
    plus_in_links: str = "%2B"
    hashes_in_links: bool = True
    download_redirect: int | None = 307
    listing_delay: int = 0  # Look-ups that miss a new file.
    half_stored: int = 0  # Look-ups that list a file with the hash of a part of it.
    size_limit: int | None = None
    bytes_per_second: int | None = None
    one_upload_per_token: bool = False
    # A status; (status, body); a redirect's headers; "drop"; "stall"; or "lose reply", which
    # stores the file first.
    faults: list = field(default_factory=list)
    page_faults: list = field(default_factory=list)
    files: dict = field(default_factory=dict)  # (repository, project, file name) to sha256.
    forms: list = field(default_factory=list)
    requests: list = field(default_factory=list)  # (method, path, password or None)
    uploads_at_once: int = 0
    _uploading: int = 0
    _hidden: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _closing: threading.Event = field(default_factory=threading.Event)

    @property
    def upload_count(self):
        return len([each for each in self.requests if each[0] == "UPLOAD"])

    def names(self, repository="main"):
        return sorted(name for where, _, name in self.files if where == repository)

    def store(self, name, content, repository="main"):
        """False if the name is taken."""
        key = (repository, re.sub(r"[-_.]+", "-", name.split("-")[0]).lower(), name)
        with self._lock:
            if key in self.files:
                return False
            digest = hashlib.sha256(content).hexdigest()
            (self.folder / digest).write_bytes(content)
            self.files[key], self._hidden = digest, self.listing_delay
        return True


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # Clients are killed on purpose.
            super().handle()

    def reply(self, status, body="", **headers):
        content = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Type": "text/html", **headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def password(self):
        given = self.headers.get("Authorization", "").removeprefix("Basic ")
        user, _, password = base64.b64decode(given).decode().partition(":")
        return password if user == self.server.state.user else "wrong user" if given else None

    def refusal(self, repository, allowed):
        state, password = self.server.state, self.password()
        if password is None:
            return state.anonymous_status, "Unauthenticated"
        if password not in state.writers | state.readers:
            return 401, f"Bad token {password}"
        if repository not in state.repositories:
            return state.missing_repository_status, "Repository not found"
        if password not in allowed:
            return 403, "Permission artifactregistry.repositories.uploadArtifacts denied"
        return None

    def fault(self, fault):
        if fault == "stall":
            self.server.state._closing.wait()
        if isinstance(fault, str):
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        if isinstance(fault, dict):
            return self.reply(302, **fault)
        status, body = fault if isinstance(fault, tuple) else (fault, "Quota exceeded")
        return self.reply(status, body, **({"Retry-After": "0"} if status == 429 else {}))

    def do_GET(self):
        state = self.server.state
        state.requests.append(("GET", self.path, self.password()))
        _, top, repository, *rest = [*unquote(self.path).split("/"), ""]
        if top == "artifacts-downloads":
            return self.reply(200, (state.folder / repository).read_bytes())
        if not state.public and (why := self.refusal(repository, state.writers | state.readers)):
            return self.reply(*why)
        if rest[0] == "simple" and rest[1]:
            return self.project_page(repository, rest[1])
        if not (digest := state.files.get((repository, *rest[:2]))):
            return self.reply(404, "Not found")
        if state.download_redirect:
            return self.reply(state.download_redirect, Location=f"/artifacts-downloads/{digest}")
        return self.reply(200, (state.folder / digest).read_bytes())

    do_HEAD = do_GET

    def project_page(self, repository, project):
        state = self.server.state
        if state.page_faults and (fault := state.page_faults.pop(0)):
            return self.fault(fault)
        listed = list(state.files.items())
        if state._hidden:
            state._hidden, listed = state._hidden - 1, listed[:-1]
        if listed and state.half_stored:
            state.half_stored, listed = state.half_stored - 1, [(k, "0" * 64) for k, _ in listed]
        links = [
            f'<a href="/project/{repository}/{project}/'
            f"{quote(key[2]).replace('%2B', state.plus_in_links)}"
            f'{f"#sha256={digest}" * state.hashes_in_links}">{key[2]}</a>'
            for key, digest in listed
            if key[:2] == (repository, project)
        ]
        page = f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>"
        return self.reply(200, page) if links else self.reply(404, "Not found")

    def do_POST(self):
        state, length = self.server.state, int(self.headers["Content-Length"])
        has_file = length > 500
        state.requests.append(("UPLOAD" if has_file else "POST", self.path, self.password()))
        fault = state.faults.pop(0) if has_file and state.faults else None
        if fault in ("drop", "stall"):
            return self.fault(fault)
        if state.size_limit and length > state.size_limit:  # Said before the body is read.
            self.close_connection = True
            return self.reply(413, "Request Entity Too Large", Connection="close")
        with tempfile.TemporaryFile(dir=state.folder) as body:
            self.receive(length, body)
            repository = self.path.split("/")[2]
            if why := self.refusal(repository, state.writers):
                return self.reply(*why)
            if fault and fault != "lose reply":
                return self.fault(fault)
            answer = self.accept(repository, mmap.mmap(body.fileno(), 0))
        return self.fault(fault) if fault else self.reply(*answer)

    def receive(self, length, body):
        state = self.server.state
        with state._lock:
            state._uploading += 1
            state.uploads_at_once = max(state.uploads_at_once, state._uploading)
        try:
            while body.tell() < length:
                if not (chunk := self.rfile.read(min(2**18, length - body.tell()))):
                    raise ConnectionResetError
                body.write(chunk)
                time.sleep(len(chunk) / state.bytes_per_second if state.bytes_per_second else 0)
            body.flush()
        finally:
            with state._lock:
                state._uploading -= 1

    def accept(self, repository, body):
        state = self.server.state
        form, name, content = parse_form(body, self.headers.get_boundary().encode())
        if not name:
            return 400, "No file in the request"
        if form["sha256_digest"] != [hashlib.sha256(content).hexdigest()]:
            return 400, "The digest does not match"
        if "+" in form["version"][0] and not state.accepts_labels:
            return 400, "Local versions are not allowed"
        state.forms.append(form)
        if state.one_upload_per_token:
            state.readers.discard(self.password())
            state.writers.discard(self.password())
        return (200, "OK") if state.store(name, content, repository) else (400, DUPLICATE)


def parse_form(body, boundary):
    """The fields, and the name and bytes of the file. The file is not copied."""
    form, name, content = {}, None, None
    start = len(boundary) + 4
    while (end := body.find(b"\r\n--" + boundary, start)) >= 0:
        split = body.find(b"\r\n\r\n", start)
        given = dict(re.findall(r'(name|filename)="([^"]*)"', body[start:split].decode()))
        if "filename" in given:
            name, content = given["filename"], memoryview(body)[split + 4 : end]
        else:
            form.setdefault(given["name"], []).append(body[split + 4 : end].decode())
        start = end + len(boundary) + 6
    return form, name, content


@contextlib.contextmanager
def stand_in(folder, **behaviour):
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/project/main/"
        server.state = StandIn(folder, url, **behaviour)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.state
        finally:
            server.state._closing.set()
            server.shutdown()
