import functools
import http.server
import threading

import pytest

from tests.support.wheels import make_wheel
from wheelfactory import api


@pytest.fixture
def planned(tmp_path, cache, monkeypatch):
    """The one row of a plan that is made in this process, in `tmp_path`."""
    monkeypatch.chdir(tmp_path)

    def plan(target, **settings):
        [item] = api.plan(str(target), cache_dir=cache.root, **settings)
        return item

    return plan


@pytest.fixture
def made(tmp_path, cache, monkeypatch):
    """Likewise, of a build. It must end with `status`."""
    monkeypatch.chdir(tmp_path)

    def build(target, status="built", **settings):
        [item] = api.build(str(target), cache_dir=cache.root, builder="local", **settings)
        assert item.status == status, item.reason
        return item

    return build


@pytest.fixture
def served_release(tmp_path):
    """The URL of a folder with a stranger's wheel of the toy."""
    folder = tmp_path / "release"
    make_wheel(folder, "toy", "1.0", {"toy_ext.so": b"\x7fELF"}, verified=False)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
