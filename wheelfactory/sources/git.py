"""The ways to run git: on our own repositories, on a user's clone, and against a remote."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

from wheelfactory import network, process, urls
from wheelfactory.errors import InputError, Stalled

Done = subprocess.CompletedProcess[str]
Word = str | Path
Settings = Sequence[tuple[str, str]]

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
_OWN_SETTINGS = (("core.attributesFile", os.devnull), ("safe.directory", "*"))
_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
STALL_SECONDS = 120.0  # A server may think for long before it sends a large pack.
_PROGRESS = re.compile(r"(remote: )?(\w+ing [\w ]+: +\d|Total \d)")
# All that an anonymous fetch takes of the user's variables and of their `http.*` settings.
_ROUTE_VARIABLES = re.compile(
    r"PATH|LD_LIBRARY_PATH|TMPDIR|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|CURL_CA_BUNDLE"
    r"|GIT_(EXEC_PATH|SSL_(CAINFO|CAPATH|NO_VERIFY)|PROXY_SSL_CAINFO|HTTP_PROXY_AUTHMETHOD)"
)
_ROUTE_SETTINGS = re.compile(
    r"http\.(proxy|proxyauthmethod|proxysslcainfo|ssl(cainfo|capath|verify|backend|version))"
)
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
    return _run(repo, words, _own_environment(env), _OWN_SETTINGS, stdin, check)


@contextlib.contextmanager
def own_started(
    repo: Path, words: Sequence[Word], env: Mapping[str, str] | None = None, stdin: bytes = b""
) -> Iterator[IO[bytes]]:
    """Like `own`, for output that is binary or large. The exit code is not checked."""
    argv, pipe = _argv(repo, words, _OWN_SETTINGS), subprocess.PIPE
    with tempfile.TemporaryFile() as given:
        given.write(stdin)
        given.seek(0)
        with subprocess.Popen(
            argv, env=_own_environment(env), stdin=given, stdout=pipe, stderr=subprocess.DEVNULL
        ) as child:
            assert child.stdout
            yield child.stdout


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
    env = environment()
    settings = [("safe.directory", "*")]
    if login := urls.login_for(url):
        env["WF_GIT_USER"], env["WF_GIT_PASSWORD"] = login.username, login.password
        # The empty value turns off the user's helpers, which would store this login.
        settings += [(f"credential.{urls.origin(url)}.helper", value) for value in ("", _HELPER)]
    env["GIT_LFS_FORCE_PROGRESS"] = "1"
    return _run_watched(repo, url, words, env, settings)


def anonymous(repo: Path, url: str, *words: Word) -> Done:
    """Like `remote`, with the user's proxy and certificates alone. It follows no redirect."""
    env = {name: value for name, value in os.environ.items() if _ROUTE_VARIABLES.fullmatch(name)}
    # curl reads .netrc in the home folder, whatever git is told.
    env |= {**_NO_SETTINGS, "HOME": os.devnull, "GIT_ALLOW_PROTOCOL": "http:https:file"}
    route = _route_settings(repo, url)
    if "http.sslcainfo" not in route and (bundle := network.ca_file(repo)):
        env.setdefault("GIT_SSL_CAINFO", bundle)
    # In variables, because a proxy's URL can hold a password.
    for number, (key, value) in enumerate(route.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    env["GIT_CONFIG_COUNT"] = str(len(route))
    settings = [("safe.directory", "*"), ("http.followRedirects", "false")]
    return _run_watched(repo, url, words, env, settings)


def _route_settings(repo: Path, url: str) -> dict[str, str]:
    listed = fields(
        look(repo, "config", "-z", "--path", "--get-urlmatch", "http", url, check=False)
    )
    settings = dict(entry.partition("\n")[::2] for entry in listed)
    return {key: value for key, value in settings.items() if _ROUTE_SETTINGS.fullmatch(key)}


def _own_environment(more: Mapping[str, str] | None) -> dict[str, str]:
    bare = {k: v for k, v in environment().items() if not k.startswith("GIT_CONFIG")}
    return {**bare, **_NO_SETTINGS, "GIT_ATTR_NOSYSTEM": "1", **(more or {})}


def _run_watched(
    repo: Path, url: str, words: Sequence[Word], env: dict[str, str], settings: Settings
) -> Done:
    env = {**env, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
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


def _argv(repo: Path, words: Sequence[Word], settings: Settings) -> list[Word]:
    argv: list[Word] = ["git", "-C", repo]
    for key, value in (*_SETTINGS, *settings):
        argv += ["-c", f"{key}={value}"]
    return [*argv, *words]


def _run(
    repo: Path,
    words: tuple[Word, ...],
    env: dict[str, str],
    settings: Settings,
    stdin: str,
    check: bool,
) -> Done:
    argv = _argv(repo, words, settings)
    return process.run(argv, env={**env, "LC_ALL": "C"}, stdin=stdin, check=check)
