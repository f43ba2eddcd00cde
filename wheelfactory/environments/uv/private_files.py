"""Hand uv a requirement whose URL needs a login or a token, without letting it keep either.

uv writes a URL's query into its cache, and into `direct_url.json` beside the installed package,
where a build could read it. So we download such a file ourselves, and uv gets the copy.
"""

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from wheelfactory import files, network, urls
from wheelfactory.cache import DAY, Cache
from wheelfactory.errors import InputError
from wheelfactory.spec.requirements import public_url

_BY_URL = re.compile(r"(?i)(?<= @ )(?P<url>(?:git\+)?https?://[^\s#]+)(?:#(?P<fragment>\S*))?")


@dataclass
class PrivateFiles:
    """For one run of uv, which must get `variables` in its environment."""

    cache: Cache
    variables: dict[str, str] = field(default_factory=dict)
    _public: dict[str, str] = field(default_factory=dict)  # By what uv was given in its place.

    def for_uv(self, line: str) -> str:
        """A requirement that uv can fetch, and that may be written to a file."""
        return _BY_URL.sub(self._replacement, line)

    def restored(self, text: str) -> str:
        """What uv answered, with the public URLs again."""
        for given in sorted(self._public, key=len, reverse=True):  # One may start with another.
            text = text.replace(given, self._public[given])
        return text

    def _replacement(self, match: re.Match[str]) -> str:
        written = match["url"]
        url = given = public_url(written)
        fragment = match["fragment"] or ""
        if urls.needs_url_secrets(url) and not url.lower().startswith("git+"):
            stated = parse_qs(fragment).get("sha256", [None])[0]
            given = download(url, stated, self.cache).as_uri()
        elif login := re.match(r"[^/]+//([^/]+)@", urls.with_login(url)):
            # uv expands a variable in a URL, and keeps no login.
            variable = f"WHEELFACTORY_LOGIN_{len(self.variables)}"
            self.variables[variable] = login[1]
            given = url.replace("://", f"://${{{variable}}}@", 1)
        # A `${VARIABLE}` is no secret, and stays as it was written, since a later run needs it.
        has_variable_login = "${" in written.split("/")[2]
        self._public[given] = (
            urls.redact_query(written) if has_variable_login else urls.redact(written)
        )
        return f"{given}#{fragment}" if fragment else given


def refuse_foreign_variables(requirements: Iterable[str]) -> None:
    """A package's own requirement must not send one of the user's variables to some host."""
    for line in requirements:
        match = _BY_URL.search(line)
        if match and (names := urls.unasked_variables(match["url"])):
            raise InputError(
                f"the requirement {line} would send ${{{names[0]}}} to that host",
                "If you trust the host with it, give the same requirement with --with.",
            )


def download(url: str, sha256: str | None, cache: Cache) -> Path:
    """The file at a public URL, in the cache under its own name. It must have a given hash."""
    name = Path(unquote(urlsplit(url).path)).name

    def fetch(path: Path) -> str:
        cache.require_network(url)
        network.download(url, path)
        return files.sha256(path)

    def kept(digest: str, fetched: Path | None = None) -> Path:
        def make(folder: Path) -> None:
            folder.mkdir()
            if fetched:
                shutil.move(fetched, folder / name)
            elif (actual := fetch(folder / name)) != digest:
                cause = f"{url} has sha256 {actual}, not {digest}"
                raise InputError(cause, "Find out who changed the file, then correct the hash.")

        def is_whole(folder: Path) -> bool:
            return files.sha256(folder / name) == digest

        return cache.entry("downloads", [name, digest], make, is_whole) / name

    def look_up() -> str:
        with cache.scratch() as folder:
            digest = fetch(folder / name)
            kept(digest, folder / name)
        return digest

    # A variable in the query may choose the file, so its value is a part of the hashed key.
    key = urls.with_url_secrets(url) if "${" in url else None
    return kept((sha256 or cache.remember(f"the file {url}", key, look_up, DAY)).lower())
