"""The ways to run git: on our own repositories, on a user's clone, and against a remote."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from wheelfactory import process, urls
from wheelfactory.errors import InputError, Stalled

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
STALL_SECONDS = 120.0  # A server may think for long before it sends a large pack.
_PROGRESS = re.compile(r"(remote: )?(\w+ing [\w ]+: +\d|Total \d)")
_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$WF_GIT_USER" "$WF_GIT_PASSWORD"; }; f'


def locate(location: str, base: Path = Path()) -> str:
    """A URL without its login and pip's `git+`, or an absolute path."""
    location = re.sub(r"(?i)^git\+", "", location.strip())
    if not is_url(location):
        return str((base / Path(location).expanduser()).resolve())
    url = public_url(location)
    try:
        urlsplit(url)
    except ValueError as error:
        fix = "Write it like https://HOST/PATH.git."
        raise InputError(f"a source's URL is malformed: {error}", fix) from None
    return url


def public_url(url: str) -> str:
    """Take the login out of a URL, for `remote` to use, and put the scheme in lower case."""
    return re.sub(r"^[\w+.-]+://", lambda scheme: scheme[0].lower(), urls.take_login(url))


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
    """Run git without the user's settings, so a tree has the same bytes on every machine."""
    bare = {k: v for k, v in environment().items() if not k.startswith("GIT_CONFIG")}
    bare |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
    settings = [("core.attributesFile", os.devnull), ("safe.directory", "*")]
    return _run(repo, words, {**bare, **(env or {})}, settings, stdin, check)


def look(clone: Path, *words: Word, check: bool = True) -> Done:
    """Read a user's clone, whoever owns it, and write nothing there, not even its index."""
    env = {**environment(), "GIT_OPTIONAL_LOCKS": "0"}
    return _run(clone, words, env, [("safe.directory", "*")], "", check)


def change(clone: Path, *words: Word) -> Done:
    """Write to a user's clone, with their settings. Unchecked."""
    return _run(clone, words, environment(), [("safe.directory", "*")], "", False)


def remote(repo: Path, url: str, *words: Word) -> Done:
    """Run git, unchecked, with the user's credentials, ssh agent, proxies and URL rewrites.

    A long command must print its progress, because silence counts as a stall.
    """
    env = {**environment(), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    settings = [("safe.directory", "*")]
    if login := urls.login_for(url):
        env["WF_GIT_USER"], env["WF_GIT_PASSWORD"] = login.username, login.password
        # The empty value turns off the user's helpers, which would store this login.
        settings += [(f"credential.{urls.origin(url)}.helper", value) for value in ("", _HELPER)]
    env["GIT_LFS_FORCE_PROGRESS"] = "1"
    try:
        return process.run_watched(_argv(repo, words, settings), STALL_SECONDS, env=env)
    except Stalled as error:
        raise Stalled(f"cannot fetch {url}: {error.cause}", error.fix) from None


def fields(done: Done) -> list[str]:
    """The output of a command that was given `-z`."""
    return done.stdout.split("\0")[:-1]


def complaint(done: Done) -> str:
    """The end of what git said, without its progress meters."""
    lines = [line for line in done.stderr.splitlines() if line and not _PROGRESS.match(line)]
    return urls.redact("\n".join(lines[-8:]))


def _argv(repo: Path, words: tuple[Word, ...], settings: list[tuple[str, str]]) -> list[Word]:
    argv: list[Word] = ["git", "-C", repo]
    for key, value in (*_SETTINGS, *settings):
        argv += ["-c", f"{key}={value}"]
    return [*argv, *words]


def _run(
    repo: Path,
    words: tuple[Word, ...],
    env: dict[str, str],
    settings: list[tuple[str, str]],
    stdin: str,
    check: bool,
) -> Done:
    argv = _argv(repo, words, settings)
    return process.run(argv, env={**env, "LC_ALL": "C"}, stdin=stdin, check=check)
