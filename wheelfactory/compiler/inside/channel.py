"""The build's settings, and its line to the scheduler outside: JSON lines on a Unix socket."""

from __future__ import annotations

import json
import os
import socket

TYPE_CHECKING = False  # Importing typing would slow every compiler call.
if TYPE_CHECKING:
    from typing import Any

    Config = dict[str, Any]


def load_config() -> Config:
    """This package is mounted in the build's root, beside build.json."""
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    with open(os.path.join(root, "build.json")) as file:
        config: Config = json.load(file)
    return config


def connect(config: Config, name: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(os.path.realpath(f"{config['root']}/run/{name}"))
    return connection


class Channel:
    """What a process was granted is given back when its channel closes, however it ends."""

    def __init__(self, config: Config) -> None:
        self._file = connect(config, "scheduler").makefile("rw")

    def ask(self, topic: str, **fields: Any) -> dict[str, Any]:
        print(json.dumps({"topic": topic, **fields}), file=self._file, flush=True)
        line = self._file.readline()
        if not line:
            raise SystemExit("wheelfactory: the run has ended")
        reply: dict[str, Any] = json.loads(line)
        return reply

    def close(self) -> None:
        self._file.close()
