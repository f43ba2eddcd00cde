"""The build's HTTP proxy: a port of its own loopback, which leads to the wheelfactory process."""

from __future__ import annotations

import contextlib
import re
import socket
import socketserver
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .channel import Config

VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
TO_LOOPBACK = re.compile(rb"(\w+) (?:http://)?(?:localhost|127\.0\.0\.1):(\d{1,5})(?=[/ ])")


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


def start(config: Config) -> dict[str, str]:
    """Open the proxy's port. Returns the variables that name it."""
    port = config["proxy_port"]
    if config["has_loopback"]:  # If not, the sandbox itself takes a connection to that port out.

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with contextlib.suppress(OSError):
                    _relay(self.request, config)

        # Unconfined, all builds share the machine's ports.
        server = Server(("127.0.0.1", port if config["confined"] else 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_address[1]
    return {**dict.fromkeys(VARIABLES, f"http://127.0.0.1:{port}"), "no_proxy": "", "NO_PROXY": ""}


def _relay(client: socket.socket, config: Config) -> None:
    head = b""
    while b"\r\n\r\n" not in head and (received := client.recv(2**16)):
        head += received
    server = _own_server(client, head) if config["confined"] else None
    if server is None:
        server = socket.socket(socket.AF_UNIX)
        server.connect(f"{config['sockets']}/downloads")
        server.sendall(head)
    with server:
        threading.Thread(target=_copy, args=(client, server), daemon=True).start()
        _copy(server, client)


def _own_server(client: socket.socket, head: bytes) -> socket.socket | None:
    """Hand a request to a server that the build itself has started, if it is for one."""
    match = TO_LOOPBACK.match(head)
    if not match:
        return None
    try:
        server = socket.create_connection(("127.0.0.1", int(match[2])))
    except (OSError, OverflowError):
        return None
    if match[1] == b"CONNECT":
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    else:
        server.sendall(match[1] + b" " + head[match.end() :])
    return server


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(2**16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_WR)
