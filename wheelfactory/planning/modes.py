"""The source that a manifest's entry stands for in each mode."""

from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.sources.patches import resolve_patches
from wheelfactory.sources.resolve import latest_release_tag, resolve_git, resolve_sdist
from wheelfactory.spec.manifest import RUN_BUMP, Manifest, Source
from wheelfactory.spec.provenance import SourceRecord


def resolve_entry(
    name: str, manifest: Manifest, mode: str, cache: Cache, *, upstream: str | None = None
) -> SourceRecord:
    """With the entry's patches. `upstream` is the recipe's URL, for an entry that is a fork."""
    entry = manifest.source(name)
    if entry is None:
        raise InputError(f"{manifest.path} has no [sources.{name}]", f"Add it. {RUN_BUMP}")
    if mode == "pinned" and entry.floating:
        raise InputError(f"{manifest.path}: {name} has no {entry.floating[0]}", RUN_BUMP)
    upstream = entry.upstream or upstream
    record = _unpatched(entry, mode, cache, upstream)
    specs = entry.patches if mode == "pinned" else entry.live_patches
    patches = resolve_patches(specs, record, cache, base=manifest.folder, upstream=upstream)
    return record.model_copy(update={"patches": patches})


def _unpatched(entry: Source, mode: str, cache: Cache, upstream: str | None) -> SourceRecord:
    if entry.sdist and mode == "pinned":
        pins = {"version": entry.version, "sha256": entry.sha256}
        return SourceRecord.model_validate({"kind": "sdist", "location": entry.sdist, **pins})
    if entry.sdist:
        return resolve_sdist(entry.sdist, None, cache)
    url = str(entry.url)
    if mode == "pinned":
        return resolve_git(url, cache, githash=entry.commit, upstream=upstream)
    ref = latest_release_tag(url, cache) if mode == "stable" else entry.ref or "HEAD"
    return resolve_git(url, cache, ref=ref, upstream=upstream)
