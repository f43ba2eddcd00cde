"""Source distributions: from the user's package index or a file, by hash, and never run."""

import os
import re
import shutil
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.environments.packages import index_variables
from wheelfactory.errors import BuildError, InputError
from wheelfactory.process import redact
from wheelfactory.spec.provenance import SourceRecord

SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip")


def index_url() -> str | None:
    """The index that the user gave pip or uv. None: the client's default."""
    variables = {**os.environ, **index_variables()}
    url = variables.get("UV_DEFAULT_INDEX") or variables.get("UV_INDEX_URL")
    return url and re.sub(r"^[\w-]+=", "", url.strip())  # uv allows NAME=URL.


def resolve_sdist(
    project: str, version: str | None, cache: Cache, *, max_age: float = 600
) -> SourceRecord:
    """`project` is a name on the index, or the path of a file. No version: the latest release."""
    if project.endswith(SUFFIXES):
        return _local_record(Path(project).expanduser().resolve(), cache)
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", project):
        raise InputError(f"{project!r} is not a package's name", "Write it as pip would take it.")
    name = canonicalize_name(project)
    found, sha256 = cache.remember(
        f"the sdist of {name} {version or '(latest release)'}",
        redact(index_url() or ""),
        lambda: _look_up(name, version, cache),
        float("inf") if version else max_age,
    )
    return SourceRecord(kind="sdist", location=name, version=found, sha256=sha256)


def archive(record: SourceRecord, cache: Cache) -> Path:
    """The sdist's file, which has the recorded hash."""

    def make(path: Path) -> None:
        if os.path.isabs(record.location):
            shutil.copyfile(record.location, path)
        else:
            from wheelfactory.sources import releases

            cache.require_network(f"the sdist of {record.location} {record.version}")
            url = releases.find(index_url(), record.location, record.version, record.sha256).url
            releases.download(index_url(), url, path)
        if (actual := files.sha256(path)) != record.sha256:
            raise BuildError(
                f"the sdist of {record.location} {record.version} has sha256 {actual}, "
                f"not {record.sha256}",
                "The file was damaged on the way or replaced. Try again, then check the index.",
            )

    return cache.entry("sdists", record.sha256, make)


def _look_up(name: str, version: str | None, cache: Cache) -> tuple[str, str]:
    from wheelfactory.sources import releases

    release = releases.find(index_url(), name, version)
    if release.sha256:
        return release.version, release.sha256
    with cache.scratch() as folder:
        releases.download(index_url(), release.url, download := folder / "sdist")
        sha256 = files.sha256(download)
        cache.entry("sdists", sha256, lambda path: shutil.move(download, path))
    return release.version, sha256


def _local_record(path: Path, cache: Cache) -> SourceRecord:
    from wheelfactory.sources.resolve import read_file

    if not path.is_file():
        raise InputError(f"there is no file {path}", "Check the path.")
    record = SourceRecord(kind="sdist", location=str(path), sha256=files.sha256(path))
    stated = re.search(r"^Version: *(\S+)", read_file(record, "PKG-INFO", cache) or "", re.M)
    return record.model_copy(update={"version": stated and stated[1]})
