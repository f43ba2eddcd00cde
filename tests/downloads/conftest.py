"""A real server of files and repositories, over HTTP and TLS, that records what it is sent."""

import contextlib
import functools
import http.server
import ssl
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest

from tests.support.sources import Files, Git


class Site(Git):
    def parse_request(self):
        if not super().parse_request():
            return False
        self.server.asked.append((self.command, self.path, dict(self.headers)))
        return True

    def do_GET(self):
        path, mark, query = self.path.partition("?")
        time.sleep(self.server.pauses.get(path, 0))
        for old, new in self.server.redirects.items():
            if path.startswith(old):
                self.send_response(302)
                self.send_header("Location", new + path.removeprefix(old) + mark + query)
                self.send_header("Set-Cookie", "session=cookie")
                self.end_headers()
                return
        if "git-upload-pack" in self.path:
            Git.do_GET(self)
        else:
            Files.do_GET(self)

    def finish(self):
        super().finish()
        if isinstance(self.request, ssl.SSLSocket):  # git takes a bare close for a cut reply.
            with contextlib.suppress(OSError):
                self.request.unwrap()


@contextlib.contextmanager
def serving(site, context=None):
    handler = functools.partial(Site, directory=str(site.folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(vars(site), private=False)
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def site(tmp_path, monkeypatch):
    """`http` and `https` serve `folder`. The user trusts the second through TWINE_CERT."""
    key, certificate = tmp_path / "server.key", tmp_path / "server.pem"
    argv = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    argv += ["-nodes", "-subj", "/CN=test", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*argv, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    monkeypatch.setenv("TWINE_CERT", str(certificate))
    monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)

    site = SimpleNamespace(folder=tmp_path / "site", asked=[], redirects={}, pauses={})
    site.folder.mkdir()
    with serving(site) as plain, serving(site, context) as secure:
        site.server = plain
        site.http = f"http://127.0.0.1:{plain.server_port}"
        site.https = f"https://localhost:{secure.server_port}"
        yield site
