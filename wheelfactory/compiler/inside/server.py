"""Answers compiler calls from the agent's own process. programs/client.c has the protocol."""

from __future__ import annotations

import os
import socketserver
import traceback
from typing import TYPE_CHECKING

from .channel import RunEnded
from .job import Call
from .launcher import Reply

if TYPE_CHECKING:
    from collections.abc import Callable

    from .channel import Config


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024


def socket_path(config: Config) -> str:
    return f"{config['sockets']}/compilers"


def listen(config: Config, handle: Callable[[Call], Reply]) -> Server:
    """Open the socket. The caller must start serving."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            words = _answer(self.rfile.read(), handle)
            self.wfile.write(b"".join(os.fsencode(word) + b"\0" for word in words))

    return Server(socket_path(config), Handler)


def _answer(request: bytes, handle: Callable[[Call], Reply]) -> list[str]:
    try:
        tool, cwd, count, *rest = map(os.fsdecode, request.split(b"\0")[:-1])
        args, variables = rest[: int(count)], rest[int(count) :]
        env = dict(each.split("=", 1) for each in variables if "=" in each)
        reply = handle(Call(tool, args, cwd, env))
    except (RunEnded, OSError) as error:
        reply = Reply(1, f"wheelfactory: error: {error}\n")
    except Exception:  # The call must fail, and not wait for ever.
        reply = Reply(1, traceback.format_exc())
    if reply.command:
        return ["exec", *reply.command]
    return [str(reply.code), *(text.replace("\0", "") for text in (reply.messages, reply.printed))]
