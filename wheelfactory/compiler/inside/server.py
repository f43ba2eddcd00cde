"""Answers the build's compiler calls from the agent's own process. client.c has the protocol."""

from __future__ import annotations

import glob
import json
import os
import re
import socketserver
import traceback
from typing import TYPE_CHECKING

from . import launcher, preloads
from .channel import RunEnded, socket_path
from .job import Call

if TYPE_CHECKING:
    from .channel import Config

PLACEHOLDER = b"@NAME-OF-THE-TOOL@"
WRAPPER_SCRIPT = re.compile(rb'#!/bin/sh\n.*from inside\.launcher import .* (\S+) "\$@"\n')


class Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 1024


def listen(config: Config) -> Server:
    """Put the client in the place of each wrapper script. The caller must start serving."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            words = _answer(self.rfile.read(), config)
            self.wfile.write(b"".join(os.fsencode(word) + b"\0" for word in words))

    path = socket_path(config, "compilers")
    client = preloads.compiled("client", "client", config, f"-DSOCKET={json.dumps(path)}")
    with open(client, "rb") as file:
        program = file.read()
    for script in glob.glob(f"{glob.escape(config['root'])}/bin/*"):
        if os.path.islink(script):
            continue
        with open(script, "rb") as file:
            found = WRAPPER_SCRIPT.fullmatch(file.read())
        if found:
            name = found[1].strip(b"'").ljust(len(PLACEHOLDER), b"\0")
            with open(script, "wb") as copy:  # In place, since it has hard links.
                copy.write(program.replace(PLACEHOLDER, name))
    return Server(path, Handler)


def _answer(request: bytes, config: Config) -> list[str]:
    try:
        tool, cwd, count, *rest = map(os.fsdecode, request.split(b"\0")[:-1])
        args, variables = rest[: int(count)], rest[int(count) :]
        env = dict(each.split("=", 1) for each in variables if "=" in each)
        reply = launcher.handle(Call(tool, args, cwd, env), config)
    except (RunEnded, OSError) as error:
        reply = launcher.Reply(1, f"wheelfactory: error: {error}\n")
    except Exception:  # The call must fail, and not wait for ever.
        reply = launcher.Reply(1, traceback.format_exc())
    if reply.command:
        return ["exec", *reply.command]
    return [str(reply.code), *(text.replace("\0", "") for text in (reply.messages, reply.printed))]
