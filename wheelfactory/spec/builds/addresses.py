"""The URLs that a build asks for, and the prefixes that allow them."""

import re
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

from wheelfactory import urls
from wheelfactory.errors import InputError, shorten

DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[a-z0-9_][a-z0-9_.-]*|[0-9a-f:]+")
_PRINTABLE = re.compile(r"[!-~]+")
_EXAMPLE = "Write it like https://HOST/FOLDER, with no login, query or wildcard."


@dataclass(frozen=True)
class Address:
    """An HTTP or HTTPS URL that every server reads as we do."""

    scheme: str
    host: str
    port: int
    path: str  # Escaped, as it was written.
    query: str = ""

    @classmethod
    def parse(cls, url: str) -> "Address":
        """Raises ValueError, whose text completes the sentence "The URL ..."."""
        if not _PRINTABLE.fullmatch(url) or "\\" in url:
            raise ValueError("holds a character that must be escaped")
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise ValueError("has a malformed host or port") from None
        if parts.scheme not in DEFAULT_PORTS:
            raise ValueError("does not start with https:// or http://")
        if "@" in parts.netloc:
            raise ValueError("holds a login")
        if not parts.hostname or not _HOST.fullmatch(parts.hostname):
            raise ValueError("has a malformed host or port")
        if _may_leave_its_folder(parts.path):
            raise ValueError("has `.`, `..` or a control character in its path")
        port = DEFAULT_PORTS[parts.scheme] if port is None else port
        return cls(parts.scheme, parts.hostname, port, parts.path or "/", parts.query)

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{host}{port}"

    @property
    def location(self) -> str:
        """The URL without its query."""
        return self.origin + self.path

    @property
    def url(self) -> str:
        """The whole URL, for the request alone. Its query may hold a token or a signature."""
        return f"{self.location}?{self.query}" if self.query else self.location

    @property
    def public_url(self) -> str:
        """The URL as records and messages have it."""
        return urls.redact_query(self.url)

    def is_under(self, prefix: "Address") -> bool:
        """Whether it has the prefix's scheme, host and port, and starts with its whole segments."""
        if self.origin != prefix.origin:
            return False
        wanted = _segments(prefix.path.rstrip("/"))
        own = _segments(self.path)[: len(wanted)]
        # Servers take NAME and NAME.git for one repository, and redirect the one to the other.
        return "/".join(own).removesuffix(".git") == "/".join(wanted).removesuffix(".git")


def parse_prefix(text: str) -> Address:
    """Read a value of `allow-download`."""
    try:
        prefix = Address.parse(text)
        if "?" in text or "#" in text or "*" in text:
            raise ValueError("has a query, a fragment or a wildcard")
    except ValueError as error:
        raise InputError(f"the download prefix {shorten(text)!r} {error}", _EXAMPLE) from None
    return prefix


def _segments(path: str) -> list[str]:
    """Unescape each segment, but for an escaped slash, which servers disagree about."""
    return [unquote(segment).replace("/", "%2F") for segment in path.split("/")]


def _may_leave_its_folder(path: str) -> bool:
    """Whether any server could read `..` in it. Some unescape twice, or end a segment at `;`."""
    while (plainer := unquote(path)) != path:
        path = plainer
    pieces = {piece.strip() for piece in re.split(r"[/\\;?#]", path)}
    return bool(pieces & {".", ".."} or re.search(r"[\x00-\x1f\x7f]", path))
