"""The build's settings, and its connection to the scheduler: JSON lines on a Unix socket."""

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
    """This package is mounted in the build's root, beside build.json."""
    root = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    with open(os.path.join(root, "build.json")) as file:
        config: Config = json.load(file)
    return config


def socket_path(config: Config, name: str) -> str:
    # Without a sandbox `run` is a link, and only its target is short enough for a socket.
    return os.path.join(os.path.realpath(f"{config['root']}/run"), name)


def connect(config: Config, name: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(socket_path(config, name))
    return connection


class Channel:
    """What the scheduler granted is given back when the channel closes, however that happens."""

    def __init__(self, config: Config) -> None:
        with connect(config, "scheduler") as connection:
            self._file = connection.makefile("rw")  # It keeps the connection open.

    def ask(self, topic: str, **fields: Any) -> dict[str, Any]:
        self._file.write(json.dumps({"topic": topic, **fields}) + "\n")
        self._file.flush()
        line = self._file.readline()
        if not line:
            raise RunEnded("wheelfactory: the run has ended")
        reply: dict[str, Any] = json.loads(line)
        return reply

    def __enter__(self) -> Channel:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def tell(config: Config, topic: str, **fields: Any) -> dict[str, Any]:
    """One message, and its reply."""
    with Channel(config) as channel:
        return channel.ask(topic, **fields)
