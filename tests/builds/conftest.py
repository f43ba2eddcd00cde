import functools
import http.server
import threading

import pytest

from tests.support.wheels import make_wheel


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
