"""The build's settings, and its connection to the wheelfactory process.

A message is a line of JSON on a Unix socket. If it has `bytes`, that many follow it.
"""

from __future__ import annotations

import json
import os
import socket
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Config = dict[str, Any]


class RunEnded(Exception):
    """The wheelfactory process has stopped this build, or is gone."""


def load_config() -> Config:
    """Read build.json, beside which this package is mounted."""
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    with open(os.path.join(root, "build.json")) as file:
        config: Config = json.load(file)
    return config


class Channel:
    """A connection to the scheduler. However it closes, what was granted is given back."""

    def __init__(self, config: Config) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"{config['sockets']}/scheduler")
            self._file = connection.makefile("rwb")  # It keeps the connection open.

    def ask(self, topic: str, **fields: Any) -> dict[str, Any]:
        self.send(topic, **fields)
        return self.receive()

    def send(self, topic: str, content: bytes = b"", **fields: Any) -> None:
        message = {"topic": topic, **fields}
        if content:
            message["bytes"] = len(content)
        self._file.write(json.dumps(message).encode() + b"\n")
        self._file.write(content)
        self._file.flush()

    def receive(self) -> dict[str, Any]:
        """Read a reply. The bytes that follow it are its `content`."""
        line = self._file.readline()
        if not line:
            raise RunEnded("wheelfactory: the run has ended")
        reply: dict[str, Any] = json.loads(line)
        if "bytes" in reply:
            reply["content"] = self._file.read(reply["bytes"])
        return reply

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def tell(config: Config, topic: str, **fields: Any) -> dict[str, Any]:
    """Send one message, and return its reply."""
    with Channel(config) as channel:
        return channel.ask(topic, **fields)
