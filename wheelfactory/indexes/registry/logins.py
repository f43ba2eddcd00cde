"""Find the login for an index. Nothing here prompts, and nothing here prints a secret."""

import base64
import configparser
import json
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from wheelfactory import files, network, urls
from wheelfactory.errors import InputError
from wheelfactory.indexes.registry.artifact_registry import KEY_USER

KEYRING_SECONDS = 30.0
VARIABLES, KEYRING, NETRC = "TWINE_USERNAME and TWINE_PASSWORD", "the keyring", "~/.netrc"


@dataclass(frozen=True)
class Login:
    username: str = ""
    password: str = field(default="", repr=False)
    source: str = ""  # Where it was found.
    problem: str = ""  # Why none was, if something went wrong.

    def __bool__(self) -> bool:
        return bool(self.password)

    @property
    def header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.password}".encode()).decode()


def find_login(url: str, username: str | None = None, key_file: Path | None = None) -> Login:
    """Find a login, trying the most specific source first."""
    given = urls.login_for(url) or urls.UrlLogin("")
    user = given.username or username or ""
    if given.password:
        return Login(user, given.password, "the URL")
    if key_file:
        return _from_key(key_file)
    for login in _stored(url, user):
        if login:
            return login
        user = user or login.username
    return _from_keyring(url, user)


def _stored(url: str, user: str) -> Iterator[Login]:
    meant_for = os.environ.get("TWINE_REPOSITORY_URL")
    if not meant_for or _host(meant_for) == _host(url):
        name = os.environ.get("TWINE_USERNAME") or user
        password = os.environ.get("TWINE_PASSWORD", "").strip("\r\n")
        yield Login(name or ("__token__" if password else ""), password, VARIABLES)
    yield from _from_pypirc(url, user)
    if stored := network.netrc_login(url):
        yield Login(stored.username, stored.password, NETRC)


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2].lower()


def _from_key(path: Path) -> Login:
    text = files.read_text(path)
    try:
        is_key = json.loads(text)["type"] == "service_account"
    except (ValueError, LookupError, TypeError):
        is_key = False
    if not is_key:
        raise InputError(
            f"{path} is not a service-account key",
            "Make one with `gcloud iam service-accounts keys create`.",
        )
    return Login(KEY_USER, base64.b64encode(text.encode()).decode(), str(path))


def _from_pypirc(url: str, user: str) -> Iterator[Login]:
    """Read .pypirc: this repository's sections first, then any others on its host."""
    path = Path("~/.pypirc").expanduser()
    if not path.is_file():
        return
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(files.read_text(path))
    except configparser.Error:  # Its message quotes the line, which may hold a password.
        fix = "Give it [SECTION] headings and KEY = VALUE lines."
        raise InputError(f"{path} is not a valid INI file", fix) from None
    sections = [each for each in parser.values() if _host(each.get("repository", "")) == _host(url)]
    for each in sorted(sections, key=lambda s: s["repository"].rstrip("/") != url.rstrip("/")):
        yield Login(each.get("username", user), each.get("password", ""), "~/.pypirc")


def _from_keyring(url: str, user: str) -> Login:
    """Ask the keyring in a thread, since a locked one waits for a dialog nobody may see."""
    answers = [Login(user, problem=f"the keyring did not answer in {KEYRING_SECONDS:g} s")]

    def ask() -> None:
        try:
            answers.append(_ask_keyring(url, user))
        except Exception as error:  # Google's backend raises a bare Exception.
            answers.append(Login(user, problem=f"the keyring failed: {error}"))

    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(KEYRING_SECONDS)
    return answers[-1]


def _ask_keyring(url: str, user: str) -> Login:
    import keyring  # It scans every installed package for backends.
    from keyring.errors import NoKeyringError

    for service in (url, _host(url)):
        try:
            if found := keyring.get_credential(service, user or None):
                return Login(found.username, found.password, KEYRING)
        except NoKeyringError:
            break
    return Login(user)
