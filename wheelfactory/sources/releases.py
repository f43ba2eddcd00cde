"""Find and download an sdist on a package index. Imported only when the cache has no answer."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pypi_simple
import requests
from packaging.version import InvalidVersion, Version
from requests.adapters import HTTPAdapter, Retry

from wheelfactory.errors import BuildError, InputError
from wheelfactory.process import redact
from wheelfactory.sources.unpack import MAX_BYTES
from wheelfactory.spec.target import parse_version

TIMEOUT = 60
Package = pypi_simple.DistributionPackage


@dataclass(frozen=True)
class Release:
    version: str
    url: str
    sha256: str | None


def find(index: str | None, name: str, version: str | None, sha256: str | None = None) -> Release:
    """As with pip, a yanked release or a pre-release is taken only when it is asked for."""
    offered = _by_version(_packages(index or pypi_simple.PYPI_SIMPLE_ENDPOINT, name))
    sdists = {v: [p for p in offered[v] if p.package_type == "sdist"] for v in offered}
    live = [v for v in offered if not all(package.is_yanked for package in offered[v])]
    latest = max(live, key=lambda each: (not each.is_prerelease, each), default=None)
    wanted = Version(parse_version(version)) if version else latest
    if wanted is None or not sdists.get(wanted):
        known = ", ".join(str(v) for v in sorted(sdists, reverse=True) if sdists[v])
        raise InputError(
            f"the index has no sdist of {name} {wanted or ''}".rstrip(),
            f"Choose a --version from: {known[:200]}." if known else "Build it from git instead.",
        )
    best = min(sdists[wanted], key=lambda each: _rank(each, sha256))
    return Release(str(Version(str(best.version))), best.url, best.digests.get("sha256"))


def download(index: str | None, url: str, path: Path) -> None:
    if url.startswith("file:") and index and not index.startswith("http"):
        shutil.copyfile(url2pathname(urlsplit(url).path), path)
        return
    with (
        _session(index or "", url) as session,
        session.get(redact(url), stream=True, timeout=TIMEOUT) as response,
        path.open("wb") as file,
    ):
        response.raise_for_status()
        # Undecoded: some servers call a .tar.gz "gzip-encoded", and the hash is of the file.
        for chunk in response.raw.stream(2**20, decode_content=False):
            if file.write(chunk) and file.tell() > MAX_BYTES:
                raise InputError(f"{redact(url)} is over {MAX_BYTES >> 30} GiB", "Check the index.")


def _rank(package: Package, sha256: str | None) -> tuple[bool, ...]:
    other = bool(sha256) and package.digests.get("sha256") != sha256
    return other, package.is_yanked, not package.filename.endswith(".tar.gz")


def _by_version(packages: list[Package]) -> dict[Version, list[Package]]:
    found: dict[Version, list[Package]] = {}
    for package in packages:
        with contextlib.suppress(InvalidVersion):
            found.setdefault(Version(package.version or ""), []).append(package)
    return found


def _packages(index: str, name: str) -> list[Package]:
    try:
        if index.startswith(("http:", "https:")):
            with _session(index, index) as session:
                client = pypi_simple.PyPISimple(redact(index), session=session)
                return client.get_project_page(name, timeout=TIMEOUT).packages
        page = Path(url2pathname(urlsplit(index).path), name, "index.html").resolve()
        return pypi_simple.ProjectPage.from_html(name, page.read_bytes(), page.as_uri()).packages
    except (pypi_simple.NoSuchProjectError, FileNotFoundError):
        raise InputError(
            f"there is no package {name} on {redact(index)}",
            "Check the name, and PIP_INDEX_URL or UV_DEFAULT_INDEX.",
        ) from None


@contextlib.contextmanager
def _session(index: str, url: str) -> Iterator[requests.Session]:
    """The index's login goes to the index's own host and to no other."""
    from urllib3.exceptions import HTTPError

    login, target = urlsplit(index), urlsplit(redact(url))
    with requests.Session() as session:
        retry = Retry(total=3, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        session.headers["Accept-Encoding"] = "identity"
        session.verify = os.environ.get("PIP_CERT") or os.environ.get("SSL_CERT_FILE") or True
        if login.username and urlsplit(redact(index))[:2] == target[:2]:
            session.auth = (unquote(login.username), unquote(login.password or ""))
        try:
            yield session
        except (requests.RequestException, HTTPError, ValueError) as error:
            raise BuildError(
                redact(f"cannot read {url}: {error}"),
                "Check the network, and the index and login that pip or uv is given.",
            ) from None
