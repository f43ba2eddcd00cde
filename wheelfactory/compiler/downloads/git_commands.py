"""Which refs of a repository a build has used, from git's own record of its commands.

A clone takes every branch, and the server never learns which one is checked out. If all of them
were pinned, a push to any branch would rename the wheel. So the pin has the refs and commits that
some command names. Where that cannot be told, it has them all.

The record is git's Trace2 format. It comes from the sandbox, so it only chooses among the refs
that we offered.
"""

import contextlib
import json
import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wheelfactory.spec.builds.addresses import Address

MAX_BYTES = 256 * 2**20
_HASH = re.compile(r"[0-9a-f]{7,40}")
_NOT_IN_A_REF = re.compile(r"(?:^|\s)(?:\+|-b)|[\s:=~^]|\.{2,3}|@\{")
_CHOOSES_A_BRANCH = re.compile(r"--no-checkout|-n|--bare|-b.*|--branch(=.*)?|--revision(=.*)?")
# What these print or choose depends on refs that they do not name.
_READ_ALL_REFS = {"ls-remote", "--mirror"}
_READ_TAGS = {"describe", "tag"}

Command = tuple[str, ...]


@dataclass(frozen=True)
class Usage:
    """What a build's git commands may have taken from one repository."""

    words: frozenset[str]
    default_branch: bool  # Whether a clone checked it out.

    def names(self, ref: str) -> bool:
        """Whether a command names a ref such as refs/tags/v1."""
        return ref.split("/", 2)[-1] in self.words

    @property
    def hashes(self) -> list[str]:
        return sorted(filter(_HASH.fullmatch, map(str.lower, self.words)))

    @property
    def reads_tags(self) -> bool:
        return bool(self.words & _READ_TAGS)


def read(path: Path) -> dict[str, Command]:
    """Return the commands by their session ids, each of which starts with its parent's."""
    commands: dict[str, Command] = {}
    # The build could have put a link or a pipe there.
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), os.fdopen(os.open(path, flags), "rb") as file:
        facts = os.fstat(file.fileno())
        if not stat.S_ISREG(facts.st_mode) or facts.st_size > MAX_BYTES:
            return {}
        for line in file:
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                event = json.loads(line)
                if event["event"] == "start":
                    commands[str(event["sid"])] = tuple(map(str, event["argv"]))
    return commands


def usage_of(url: str, commands: dict[str, Command]) -> Usage | None:
    """Return None if any ref may have been used, as by a client other than git."""
    contacts = [
        commands.get(session.rpartition("/")[0], ())
        for session, command in commands.items()
        if _is_transport(command, url)
    ]
    # `git remote-https` starts the transport, and its own parent is the command that we want.
    contacts = [command for command in contacts if not _is_transport(command, url)]
    if not contacts or not all(contacts):
        return None
    if any(_READ_ALL_REFS.intersection(command) for command in contacts):
        return None
    words = frozenset(_words(commands.values()))
    return Usage(words, any(map(_takes_the_default_branch, contacts)))


def _is_transport(command: Command, url: str) -> bool:
    if not any(re.search(r"(^|git-)remote-https?$", word) for word in command[:2]):
        return False
    with contextlib.suppress(ValueError):
        return Address.parse(command[-1]).location.rstrip("/") == url
    return False


def _takes_the_default_branch(command: Command) -> bool:
    if "clone" in command:
        return not any(map(_CHOOSES_A_BRANCH.fullmatch, command))
    return "HEAD" in command or "pull" in command


def _words(commands: Iterable[Command]) -> Iterable[str]:
    """Yield what could be a branch or a tag. v1 may be spelled tags/v1 or origin/v1."""
    for command in commands:
        for word in _NOT_IN_A_REF.split(" ".join(command[1:])):
            while word:
                yield word
                word = word.partition("/")[2]
