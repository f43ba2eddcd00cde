"""The source that a manifest's entry stands for in each mode."""

import posixpath

from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.sources.patches import resolve_patches
from wheelfactory.sources.resolve import latest_release_tag, read_file, resolve_git, resolve_sdist
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.manifest import RUN_BUMP, Dependency, Entry, Manifest, Source
from wheelfactory.spec.provenance import SourceRecord

PROJECT_FILES = ("pyproject.toml", "setup.py")


def resolve_entry(
    name: str, manifest: Manifest, mode: str, cache: Cache, *, upstream: str | None = None
) -> SourceRecord:
    """With the entry's patches. `upstream` is the recipe's URL, for an entry that is a fork."""
    entry = manifest.entry(name)
    if entry is None:
        raise InputError(f"{manifest.path} has no [sources.{name}]", f"Add it. {RUN_BUMP}")
    if mode == "pinned" and entry.floating:
        raise InputError(f"{manifest.path}: {name} has no {entry.floating[0]}", RUN_BUMP)
    upstream = entry.upstream or upstream
    record = _unpatched(entry, mode, cache, upstream)
    specs = entry.patches if mode == "pinned" else entry.live_patches
    patches = resolve_patches(specs, record, cache, base=manifest.folder, upstream=upstream)
    return record.model_copy(update={"patches": patches})


def entry_requirement(name: str, manifest: Manifest, mode: str, cache: Cache) -> str | None:
    """A git entry as an installer takes it. None if its repository is no Python project.

    No URL can say "with these patches", so a patched entry is a folder in the cache.
    """
    entry = manifest.entry(name)
    record = resolve_entry(name, manifest, mode, cache)
    assert entry
    inside = (entry.subdirectory or "") if isinstance(entry, Dependency) else ""
    if record.patches:
        folder = source_tree(record, cache)[0] / inside
        is_project = any((folder / file).is_file() for file in PROJECT_FILES)
        return f"{name} @ {folder.as_uri()}" if is_project else None
    if not is_python_project(record, inside, cache):
        return None
    return entry.model_copy(update={"commit": record.commit}).requirement(name)


def is_python_project(record: SourceRecord, subdirectory: str, cache: Cache) -> bool:
    paths = (posixpath.join(subdirectory, file) for file in PROJECT_FILES)
    return any(read_file(record, path, cache) is not None for path in paths)


def _unpatched(entry: Entry, mode: str, cache: Cache, upstream: str | None) -> SourceRecord:
    if isinstance(entry, Source) and entry.sdist:
        if mode != "pinned":
            return resolve_sdist(entry.sdist, None, cache)
        return SourceRecord(
            kind="sdist", location=entry.sdist, version=entry.version, sha256=entry.sha256
        )
    url = str(entry.url)
    if mode == "pinned":
        return resolve_git(url, cache, githash=entry.commit, upstream=upstream)
    ref = latest_release_tag(url, cache) if mode == "stable" else entry.ref or "HEAD"
    return resolve_git(url, cache, ref=ref, upstream=upstream)
