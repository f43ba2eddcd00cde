"""Three ways to run git: on our own repositories, on a user's clone, and against a remote."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from wheelfactory import process

Done = subprocess.CompletedProcess[str]
Word = str | Path

# Inside a git hook, these would aim our commands at the user's repository.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|PREFIX|SHALLOW_FILE|GRAFT_FILE"
    r"|(ALTERNATE_)?OBJECT_DIRECTOR(Y|IES)|QUARANTINE_PATH|DEFAULT_HASH|DIFF_OPTS|TEMPLATE_DIR)"
)
_SETTINGS = (
    ("core.hooksPath", os.devnull),
    ("core.fsmonitor", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    ("safe.bareRepository", "all"),
    ("fetch.unpackLimit", "1"),  # A pack appears whole, so a killed fetch leaves no half commit.
)
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$WF_GIT_USER" "$WF_GIT_PASSWORD"; }; f'
_logins: dict[str, tuple[str, str]] = {}


def public_url(url: str) -> str:
    """The URL without its login, which this process goes on using for that host."""
    if not re.match(r"https?://", url, re.IGNORECASE):
        return re.sub(r"^(\w+://[^/:@]+):[^/@]*@", r"\1@", url)
    parts = urlsplit(url)
    public = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    if parts.username is not None:
        _logins[_origin(public)] = (unquote(parts.username), unquote(parts.password or ""))
    return public


def is_url(location: str) -> bool:
    """Whether git would take this for a URL, `user@host:path` included, and not for a path."""
    return bool(re.match(r"[\w+.-]+://|[\w.-]+@[\w.-]+:|[\w-]+(\.[\w-]+)+:", location))


def environment() -> dict[str, str]:
    """The user's variables, but for those that choose a repository."""
    return {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}


def own(
    repo: Path,
    *words: Word,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    check: bool = True,
) -> Done:
    """None of the user's settings apply, so a tree has the same bytes on every machine."""
    bare = {k: v for k, v in environment().items() if not k.startswith("GIT_CONFIG")}
    bare |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    settings = [("core.attributesFile", os.devnull), ("safe.directory", "*")]
    return _run(repo, words, {**bare, **(env or {})}, settings, stdin, check)


def look(clone: Path, *words: Word, check: bool = True) -> Done:
    """Read a user's clone, whoever owns it, and write nothing there, not even its index."""
    env = {**environment(), "GIT_OPTIONAL_LOCKS": "0"}
    return _run(clone, words, env, [("safe.directory", "*")], "", check)


def remote(repo: Path, url: str, *words: Word) -> Done:
    """With the user's credential helpers, ssh agent, proxies and URL rewrites. Unchecked."""
    env = {**environment(), "GIT_TERMINAL_PROMPT": "0"}
    env.setdefault("GIT_HTTP_LOW_SPEED_LIMIT", "1")
    env.setdefault("GIT_HTTP_LOW_SPEED_TIME", "120")
    settings = [("safe.directory", "*")]
    if login := _logins.get(_origin(url)):
        env["WF_GIT_USER"], env["WF_GIT_PASSWORD"] = login
        # The empty value turns off the user's helpers, which would store this login.
        settings += [(f"credential.{_origin(url)}.helper", value) for value in ("", _HELPER)]
    return _run(repo, words, env, settings, "", False)


def fields(done: Done) -> list[str]:
    """The output of a command that was given `-z`."""
    return done.stdout.split("\0")[:-1]


def complaint(done: Done) -> str:
    return process.redact("\n".join(done.stderr.strip().splitlines()[-8:]))


def _origin(url: str) -> str:
    return "/".join(url.split("/")[:3]).lower()


def _run(
    repo: Path,
    words: tuple[Word, ...],
    env: dict[str, str],
    settings: list[tuple[str, str]],
    stdin: str,
    check: bool,
) -> Done:
    flags = [word for key, value in (*_SETTINGS, *settings) for word in ("-c", f"{key}={value}")]
    argv = ["git", "-C", repo, *flags, *words]
    return process.run(argv, env={**env, "LC_ALL": "C"}, stdin=stdin, check=check)
