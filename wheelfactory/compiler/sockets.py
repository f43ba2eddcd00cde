"""Unix sockets: the only way out of a build's sandbox."""

import contextlib
import socketserver
import threading
from collections.abc import Iterator
from pathlib import Path


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024  # A build tool starts hundreds of compiles at once.


@contextlib.contextmanager
def serving(socket: Path, handler: type[socketserver.BaseRequestHandler]) -> Iterator[None]:
    """Answer each connection in a thread of its own, for as long as the block lasts."""
    with _Server(str(socket), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
