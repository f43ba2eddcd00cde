"""Source distributions: from the user's package index, a URL or a file, by hash, and never run."""

import math
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.utils import canonicalize_name

from wheelfactory import files, network, urls
from wheelfactory.cache import Cache
from wheelfactory.environments.uv.package_indexes import index_order
from wheelfactory.errors import BuildError, InputError
from wheelfactory.sources.unpack import MAX_BYTES
from wheelfactory.spec.builds.provenance import SourceRecord

SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")


def is_archive(location: str) -> bool:
    """Whether a path or a URL names an sdist's file."""
    path = re.split("[?#]", location)[0] if "://" in location else location
    return path.lower().endswith(SUFFIXES)


def from_index(
    project: str,
    version: str | None,
    cache: Cache,
    *,
    specifier: str,
    hashes: Sequence[str],
    python: str | None,
    max_age: float,
) -> SourceRecord:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", project):
        raise InputError(f"{project!r} is not a package's name", "Write it as pip would take it.")
    name, allowed = canonicalize_name(project), _sha256s(hashes, project)

    indexes = index_order()

    def look_up() -> tuple[str, str]:
        from wheelfactory.sources import releases  # Slow to import.

        release = releases.find(
            indexes, name, version, specifier=specifier, hashes=allowed, python=python
        )
        return release.version, release.sha256 or _download_to_cache(release.url, cache)

    key: object = " ".join(each or "" for each in indexes)
    if specifier or allowed:
        key = [key, allowed, python]
    what = f"the sdist of {name} {version or specifier or '(latest release)'}"
    found, sha256 = cache.remember(what, key, look_up, math.inf if version else max_age)
    _check_hash(f"the sdist of {name} {found}", sha256, allowed)
    return SourceRecord(kind="sdist", location=name, version=found, sha256=sha256)


def from_archive(
    location: str, cache: Cache, *, hashes: Sequence[str], max_age: float
) -> SourceRecord:
    """Record, without a version, an archive at a path or a URL with or without `#sha256=`."""
    stated: list[str] = []
    if "://" in location:
        location, _, fragment = urls.take_login(location).partition("#")
        fields = [f"{key}:{value}" for key, value in parse_qsl(fragment) if _is_hash_name(key)]
        stated = _sha256s(fields, location)
    allowed = _sha256s(hashes, location)
    if not _is_http(location):
        path = _local_path(location)
        if not path.is_file():
            raise InputError(f"there is no file {path}", "Check the path.")
        location, sha256 = str(path), files.sha256(path)
    elif stated:
        sha256 = stated[0]  # `archive` holds the file to it.
    else:
        what = f"the sdist {location}"
        # A variable in the query may choose the file, so its value is a part of the hashed key.
        key = [allowed, urls.with_url_secrets(location)] if "${" in location else allowed
        sha256 = cache.remember(what, key, lambda: _download_to_cache(location, cache), max_age)
    _check_hash(location, sha256, stated)
    _check_hash(location, sha256, allowed)
    return SourceRecord(kind="sdist", location=location, sha256=sha256)


def archive(record: SourceRecord, cache: Cache) -> Path:
    """The sdist's file, which has the recorded hash."""
    title = f"{record.location} {record.version or ''}".rstrip()

    def make(path: Path) -> None:
        if os.path.isabs(record.location):
            shutil.copyfile(record.location, path)
        else:
            cache.require_network(f"the sdist of {title}")
            _download(_url_of(record), path)
        if (actual := files.sha256(path)) != record.sha256:
            raise BuildError(
                f"the sdist of {title} has sha256 {actual}, not {record.sha256}",
                "The file was damaged on the way or replaced. Try again, then check its source.",
            )

    return cache.entry(
        "sdists", record.sha256, make, is_whole=lambda path: files.sha256(path) == record.sha256
    )


def _url_of(record: SourceRecord) -> str:
    if _is_http(record.location):
        return record.location
    from wheelfactory.sources import releases  # Slow to import.

    hashes = [str(record.sha256)]
    return releases.find(index_order(), record.location, record.version, hashes=hashes).url


def _download_to_cache(url: str, cache: Cache) -> str:
    """Download a file whose hash nobody has stated, and return that hash."""
    with cache.scratch() as folder:
        download = folder / "sdist"
        _download(url, download)
        sha256 = files.sha256(download)
        cache.entry("sdists", sha256, lambda path: shutil.move(download, path))
    return sha256


def _download(url: str, path: Path) -> None:
    # Only an index that is itself a folder may point at this machine's files.
    if url.startswith("file:") and any(each and not _is_http(each) for each in index_order()):
        shutil.copyfile(_local_path(url), path)
    else:
        network.download(url, path, MAX_BYTES)


def _is_http(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def _local_path(location: str) -> Path:
    if location.lower().startswith("file:"):
        location = unquote(urlsplit(location).path)
    elif "://" in location:
        raise InputError(f"cannot download {location}", "Give an https URL, or a file.")
    return Path(location).expanduser().resolve()


def _is_hash_name(key: str) -> bool:
    return key.lower().startswith(("sha", "md5", "blake"))


def _sha256s(hashes: Sequence[str], name: str) -> list[str]:
    """Normalise hashes that are written as for pip's `--hash`, or without `sha256:`."""
    digests = {each.strip().lower().removeprefix("sha256:") for each in hashes}
    found = sorted(each for each in digests if re.fullmatch(r"[0-9a-f]{64}", each))
    if hashes and not found:
        raise InputError(f"no hash of {name} is a sha256: {hashes[0]}", "Give its sha256.")
    return found


def _check_hash(title: str, sha256: str, allowed: Sequence[str]) -> None:
    if allowed and sha256 not in allowed:
        listed = ", ".join(allowed[:3]) + (", ..." if allowed[3:] else "")
        raise InputError(
            f"{title} has sha256 {sha256}, and the requirement allows only {listed}",
            "If those are the hashes of wheels, add the sdist's. Otherwise the file was replaced.",
        )
