"""HTTP for one index: its login, back-off, and errors that say what to do next."""

import os
import random
import re
import ssl
import threading
import time
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import httpx

from wheelfactory import __version__
from wheelfactory.errors import InputError, PublishError
from wheelfactory.indexes import artifact_registry
from wheelfactory.indexes.logins import Login, find_login
from wheelfactory.process import redact
from wheelfactory.spec.index import IndexSettings

ATTEMPTS = 6
FIRST_PAUSE = 0.5
LONGEST_PAUSE = 60.0
LOGIN_SECONDS = 60.0  # A token may expire during a build, so an older one is fetched again.
BUSY = {408, 429, 500, 502, 503, 504}
CA_VARIABLES = ("TWINE_CERT", "PIP_CERT", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE")


def pause(attempt: int, reply: httpx.Response | None = None) -> None:
    """Wait as long as the server asks, else twice as long each time."""
    asked = reply.headers.get("Retry-After", "") if reply else ""
    seconds = int(asked) if asked.isdecimal() else FIRST_PAUSE * 2**attempt * random.uniform(0.5, 1)
    time.sleep(min(seconds, LONGEST_PAUSE))


class Client:
    """The login goes with the first request, and only to the index's own hosts."""

    def __init__(self, url: str, config: IndexSettings, base: Path, offline: bool = False) -> None:
        self.url = redact(url)
        self.config = config
        self.offline = offline
        self._url_with_login = url
        self._key_file = base / Path(config.key_file).expanduser() if config.key_file else None
        own = [url, config.install_url or "", *config.channels.values()]
        self._hosts = {_origin(each) for each in own if "://" in each}
        self._login, self._found_at = Login(), -LOGIN_SECONDS + time.monotonic()
        self._lock = threading.Lock()

    def login(self, rejected: Login | None = None) -> Login:
        """The current login. Passing the one that was turned away fetches it again."""
        with self._lock:
            if rejected is self._login or time.monotonic() - self._found_at >= LOGIN_SECONDS:
                self._login = find_login(self._url_with_login, self.config.username, self._key_file)
                self._found_at = time.monotonic()
            return self._login

    def send(self, method: str, url: str, *, to: Path | None = None, **body: Any) -> httpx.Response:
        """One request, and a second with a fresh login after a 401. May raise httpx's errors."""
        anonymous = _origin(url) not in self._hosts or (method == "GET" and self.config.public)
        login = Login() if anonymous else self.login()
        reply = self._send(method, url, login, to, body)
        if reply.status_code == 401 and login and (fresh := self.login(login)) != login:
            reply = self._send(method, url, fresh, to, body)
        return reply

    def get(self, url: str, *, to: Path | None = None, **options: Any) -> httpx.Response | None:
        """A page, or with `to` a download. None means 404, and nothing else does."""
        reply = self.retry(url, lambda: self.send("GET", url, to=to, **options))
        if reply.status_code == 404:
            return None
        if reply.is_error:
            raise self.refusal(reply, "read")
        return reply

    def retry(self, url: str, request: Callable[[], httpx.Response]) -> httpx.Response:
        for attempt in range(ATTEMPTS):
            try:
                reply = request()
            except httpx.RequestError as error:
                # A wrong address is the likely cause here, and the user should hear of it soon.
                if attempt >= (2 if isinstance(error, httpx.ConnectError) else ATTEMPTS - 1):
                    raise self.unreachable(url, error) from None
                pause(attempt)
                continue
            if reply.status_code not in BUSY or attempt == ATTEMPTS - 1:
                break
            pause(attempt, reply)
        return reply

    def needs_login(self, url: str) -> bool:
        """Whether an installer must log in to read `url`."""
        if self.config.public is not None:
            return not self.config.public
        reply = self.retry(url, lambda: self._send("GET", url, Login(), None, {}))
        return reply.status_code in (401, 403, 404) and bool(self.login())

    def refusal(self, reply: httpx.Response, action: str) -> PublishError:
        said = f"{reply.status_code} {reply.reason_phrase}: {self.body_of(reply)}".rstrip(": ")
        cause = f"cannot {action} {redact(str(reply.url))}: {said}"
        if reply.status_code in (401, 403):
            return PublishError(f"access refused: {cause}", self._access_advice(reply, action))
        if reply.status_code in BUSY:
            return PublishError(cause, "Run the same command again when the index has recovered.")
        return PublishError(cause)

    def unreachable(self, url: str, error: httpx.RequestError) -> PublishError:
        if isinstance(error, httpx.TimeoutException):
            return PublishError(
                f"{redact(url)} stalled: nothing moved for {self.config.timeout:g} s",
                "Run the same command again, or raise the index's `timeout`.",
            )
        private_ca = "CERTIFICATE_VERIFY_FAILED" in str(error)
        return PublishError(
            f"cannot reach {redact(url)}: {str(error) or type(error).__name__}",
            "Name your CA bundle in SSL_CERT_FILE." if private_ca else "Check the URL and network.",
        )

    def body_of(self, reply: httpx.Response) -> str:
        """One short line of a reply, without markup, control characters or an echoed secret."""
        text = reply.text
        for secret in (self._login.header[6:], self._login.password) if self._login else ():
            text = text.replace(secret, "****")
        text = re.sub(r"(?is)<head>.*?</head>|<[^>]*>", " ", text[:20_000])
        return "".join(filter(str.isprintable, " ".join(text.split())))[:400]

    def _access_advice(self, reply: httpx.Response, action: str) -> str:
        login = self._login
        repository = artifact_registry.parse_repository(self.url)
        if "Authorization" not in reply.request.headers:
            if self.config.public and action == "read":
                return "The index is configured as public, but is not. Remove `public = true`."
            google = "Run `gcloud auth application-default login`, or set `key-file`."
            other = "Set TWINE_USERNAME and TWINE_PASSWORD, or use ~/.pypirc or the keyring."
            why = f" ({login.problem})" if login.problem else ""
            return f"No login was found{why}. {google if repository else other}"
        sent = f"The login {login.username!r} came from {login.source}."
        if reply.status_code == 403 and repository:
            grant = repository.grant("user:EMAIL", "reader" if action == "read" else "writer")
            return f"{sent} Check that the repository exists, then grant access:\n  {grant}"
        return f"{sent} Check that it is current, and may {action} this index."

    def _send(
        self, method: str, url: str, login: Login, to: Path | None, options: dict[str, Any]
    ) -> httpx.Response:
        if self.offline:
            raise InputError(f"{self.url} cannot be reached offline", "Drop --offline.")
        headers = {"Authorization": login.header} if login else {}
        with self._http.stream(method, url, headers=headers, **options) as reply:
            if to and reply.is_success:
                with to.open("wb") as file:
                    file.writelines(reply.iter_bytes())
            else:
                reply.read()
        return reply

    @cached_property
    def _http(self) -> httpx.Client:
        accept = "application/vnd.pypi.simple.v1+json, text/html;q=0.5, */*;q=0.1"
        return httpx.Client(
            headers={"User-Agent": f"wheelfactory/{__version__}", "Accept": accept},
            timeout=httpx.Timeout(self.config.timeout, connect=min(self.config.timeout, 15)),
            verify=_trust(),
        )


def _origin(url: str) -> tuple[str, str, int | None]:
    try:
        parts = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InputError(f"{redact(url)} is not a URL: {error}", "Correct it.") from None
    return parts.scheme, parts.host, parts.port


@cache
def _trust() -> ssl.SSLContext:
    for name in filter(os.environ.get, CA_VARIABLES):
        try:
            return ssl.create_default_context(cafile=os.environ[name])
        except OSError as error:
            raise InputError(f"{name} is not a CA bundle: {error}", "Correct it.") from None
    return httpx.create_ssl_context()
