"""The one place that takes logins out of URLs.

A value goes through `take_login` when it is first read. The rest of the program sees only the
public URL, so it cannot print or store the secret. Whoever contacts the host asks `login_for`.
"""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

# People paste passwords without escaping them, so urlsplit would take a part of one for the host.
_LOGIN = r"""
    (?<![a-z0-9+.-]) (?P<scheme> [a-z0-9+.-]+ :// )
    (?P<login>
        [^/\s]+                   # All that precedes the last @ of the host's part, or else
      | [^/\s:@\[]* :             # a name, and then
        (?! \s | \d+\b )          # no port, but
        [^@\n]{1,4096}            # a password that holds a slash or a space, or else
      | (?! localhost: ) [\w-]+ : \d [^@\s]{1,4096}   # one that starts like a port, if
        (?= @ (?: [\w.-]+ : \d+ | [\w.-]+ \. [a-z]{2,} ) / )   # a host follows, and no ref.
    )
    @ (?! sha256: )               # That would be an image's digest.
"""
_URL_WITH_LOGIN = re.compile(_LOGIN, re.IGNORECASE | re.VERBOSE)
_LOGIN_WITHOUT_SCHEME = re.compile(r"(?<![\w.-])([\w.-]+):[^\s/@:]+@(?!sha256:)(?=[\w.-]+[:/])")
# A signed link, or a forge's archive, has its secret in the query.
_SECRET_FIELD = re.compile(
    r"(?<=[?&])([\w.-]*(?:token|signature|credential|secret|password|key)|sig)=[^&#\s'\"`]+",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"(?:git\+)?(?P<origin>[^/]*//[^/?#\s]*)(?P<path>[^?#\s]*)", re.IGNORECASE)
_INHERITED = "_WHEELFACTORY_LOGINS"


@dataclass(frozen=True)
class UrlLogin:
    """Unescaped. A token that stood alone before the @ is the `username`."""

    username: str
    password: str = field(default="", repr=False)


_logins: dict[tuple[str, str], UrlLogin] = {}  # By origin and path.
_signed_urls: dict[str, str] = {}  # By the URL without its secret fields.


def redact(text: str) -> str:
    """Remove the login from every URL in a text, and forget it. For what programs print."""
    return _URL_WITH_LOGIN.sub(_public_start, text)


def for_display(text: str) -> str:
    """As `redact`, and with whatever else looks secret masked. Its URLs may no longer work."""
    text = _LOGIN_WITHOUT_SCHEME.sub(r"\1:***@", redact(text))
    return _SECRET_FIELD.sub(r"\1=***", text)


def take_query_secrets(url: str) -> str:
    """Remove the secret fields from a URL's query, and keep them for `with_query_secrets`."""
    address, _, query = url.partition("?")
    fields = query.split("&")
    public = [field for field in fields if not _SECRET_FIELD.search(f"?{field}")]
    if public == fields:
        return url
    stripped = f"{address}?{'&'.join(public)}" if public else address
    _signed_urls[stripped] = url
    return stripped


def with_query_secrets(url: str) -> str:
    return _signed_urls.get(url, url)


def take_login(text: str) -> str:
    """Remove the login from every URL in a value, and keep it in memory for `login_for`."""
    for match in _URL_WITH_LOGIN.finditer(text):
        if _public_start(match) != match[0]:
            _logins[_address(match["scheme"] + text[match.end() :])] = _login(match)
    return redact(text)


def split_login(url: str) -> tuple[str, UrlLogin | None]:
    """The public URL and its own login, which is not remembered."""
    public = redact(url)
    match = _URL_WITH_LOGIN.search(url)
    if match is None or public == url:
        return url, None
    return public, _login(match)


def login_for(url: str) -> UrlLogin | None:
    """The login that was given for this scheme, host and port: that of the closest path."""
    public, own = split_login(url)
    if own:
        return own
    origin, path = _address(public)
    paths = [known for host, known in list(_logins) if host == origin]
    if not paths:
        return None
    closest = max(paths, key=lambda known: (path.startswith(known), len(known)))
    return _logins[origin, closest]


def with_login(url: str) -> str:
    """The URL with its login, escaped. Only for another program's environment, never its argv."""
    login = login_for(url)
    if login is None:
        return url
    scheme, _, rest = redact(url).partition("://")
    if _is_ssh(scheme):
        return f"{scheme}://{rest}"
    userinfo = quote(login.username, safe="")
    if login.password:
        userinfo += ":" + quote(login.password, safe="")
    return f"{scheme}://{userinfo}@{rest}"


def logins_for_child() -> dict[str, str]:
    """The variable that hands the known logins to another wheelfactory process."""
    known = [with_login(host + path) for host, path in list(_logins)]
    return {_INHERITED: " ".join(known)}


def take_inherited_logins() -> None:
    """The variable is removed, so that no other program inherits it."""
    for url in os.environ.pop(_INHERITED, "").split():
        take_login(url)


def origin(url: str) -> str:
    """`scheme://host:port` in lower case, without `git+` or a login. Empty for a path."""
    return _address(redact(url))[0]


def forget_logins() -> None:
    """For a long-lived program whose next call must not use the logins of its last."""
    _logins.clear()
    _signed_urls.clear()


def _address(public_url: str) -> tuple[str, str]:
    match = _ADDRESS.match(public_url)
    if match is None:
        return "", public_url
    repository = match["path"].partition("@")[0]  # A requirement adds @REF.
    return match["origin"].lower(), repository.rstrip("/") + "/"


def _login(match: re.Match[str]) -> UrlLogin:
    username, _, password = match["login"].partition(":")
    return UrlLogin(unquote(username), unquote(password))


def _is_ssh(scheme: str) -> bool:
    return "ssh" in scheme.lower()


def _public_start(match: re.Match[str]) -> str:
    """ssh's user name is part of the address. Anywhere else, a name alone may be a token."""
    if _is_ssh(match["scheme"]):
        return f"{match['scheme']}{match['login'].partition(':')[0]}@"
    return match["scheme"]
