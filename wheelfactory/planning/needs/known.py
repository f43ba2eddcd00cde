"""A build's metadata, as far as it is known without asking its build backend."""

import contextlib
from collections.abc import Callable
from email.message import Message

from packaging.version import InvalidVersion, Version

from wheelfactory.cache import Cache
from wheelfactory.errors import NotCached
from wheelfactory.planning.requirements import stated_metadata
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.core_metadata import parse_metadata

NEEDED_FIELDS = {"version", "requires-dist", "requires-python", "provides-extra"}


def known_metadata(build: Build, cache: Cache) -> Message | None:
    """Return what the source's files reliably state, else what its backend has said before."""
    source = build.provenance.source
    stated = stated_metadata(source, build.config.subdirectory, cache)
    if _is_reliable(stated) and not source.patches:
        return stated
    with contextlib.suppress(NotCached):
        return _remembered(build, Cache(cache.root, offline=True), str)
    return None


def learn_metadata(build: Build, cache: Cache, ask: Callable[[], str]) -> Message:
    """Keep the backend's answer for later plans. `ask` is called unless there is one already."""
    return _remembered(build, Cache(cache.root), ask)  # The sandbox answers offline too.


def _remembered(build: Build, cache: Cache, ask: Callable[[], str]) -> Message:
    key = [build.provenance.digest, build.target.python, build.target.machine]
    return parse_metadata(cache.remember("a project's metadata", key, ask))


def _is_reliable(metadata: Message) -> bool:
    """Whether a build would give the same fields. A PKG-INFO says so from version 2.2."""
    try:
        if Version(metadata.get("Metadata-Version", "2.2")) < Version("2.2"):
            return False
    except InvalidVersion:
        return False
    dynamic = {str(field).lower() for field in metadata.get_all("Dynamic", [])}
    return bool(metadata["Name"] and metadata["Version"]) and dynamic.isdisjoint(NEEDED_FIELDS)
