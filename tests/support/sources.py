"""Sdists, an index of them, and loopback servers that can ask for a login."""

import base64
import contextlib
import hashlib
import http.server
import io
import os
import subprocess
import tarfile
import threading
from functools import partial
from pathlib import Path

USER, PASSWORD = "builder", "s3cret-t0ken"
LOGIN = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def member(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(content)
    for key, value in fields.items():
        setattr(info, key, value)
    return info, content


def link(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=target)


def make_sdist(folder, version="1.0", files=None, extra=(), name="toy"):
    """`files` are under the top folder; `extra` are members as they are."""
    top = f"{name}-{version}"
    texts = {"PKG-INFO": f"Name: {name}\nVersion: {version}\n", **(files or {})}
    members = [member(f"{top}/{path}", text.encode()) for path, text in texts.items()]
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(folder / f"{top}.tar.gz", "w:gz") as archive:
        for info, content in [*members, *extra]:
            archive.addfile(info, io.BytesIO(content))
    return folder / f"{top}.tar.gz"


def write_page(folder, yanked=(), hashes=True):
    """List the files of `folder`, which is one project of a simple index."""
    links = []
    for path in sorted(set(folder.iterdir()) - {folder / "index.html"}):
        digest = f"#sha256={hashlib.sha256(path.read_bytes()).hexdigest()}" * hashes
        mark = ' data-yanked=""' * (path.name in yanked)
        links.append(f'<a href="{path.name}{digest}"{mark}>{path.name}</a>')
    (folder / "index.html").write_text("\n".join(links))


class Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *words):
        pass

    def parse_request(self):
        if not super().parse_request():
            return False
        if self.server.private and self.headers["Authorization"] != LOGIN:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="test"')
            self.end_headers()
            return False
        return True


class Git(Files):
    """git's own smart HTTP server."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        request = self.rfile.read(int(self.headers["Content-Length"] or 0))
        done = subprocess.run(["git", "http-backend"], input=request, env=env, capture_output=True)
        status = b"404" if done.stdout.startswith(b"Status: 404") else b"200"
        self.wfile.write(b"HTTP/1.0 " + status + b" -\r\n" + done.stdout)

    do_POST = do_GET


@contextlib.contextmanager
def serve(handler, folder, private=False):
    """Yield the server's URL. A private one wants USER and PASSWORD."""
    handle = partial(handler, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handle) as server:
        server.private = private
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def with_login(url):
    return url.replace("://", f"://{USER}:{PASSWORD}@")


def snapshot(folder):
    """Every file's bytes and time, to show that nothing was touched."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}
