"""The tree that a record stands for: checked out or unpacked, patched, and kept in the cache."""

import json
import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import BuildError, InputError
from wheelfactory.sources import apply, lfs, local, sdist
from wheelfactory.sources.mirror import Mirror
from wheelfactory.sources.submodules import Submodules
from wheelfactory.sources.unpack import unpack
from wheelfactory.spec.builds.provenance import SourceRecord

log = logging.getLogger(__name__)

FORMAT = 2


@dataclass
class _Made:
    """What is kept beside a tree, in made.json."""

    submodules: dict[str, str] = field(default_factory=dict)  # Path to commit.
    merged: list[str] = field(default_factory=list)  # The patches that were skipped.
    digest: str = ""  # Of the tree's files.

    @classmethod
    def read(cls, entry: Path) -> "_Made":
        return cls(**json.loads((entry / "made.json").read_text()))


def source_tree(
    record: SourceRecord,
    cache: Cache,
    *,
    skip_submodules: Sequence[str] = (),
) -> tuple[Path, SourceRecord]:
    """The tree, which must be copied before use, and the record with its submodules."""
    patches = [(patch.name, patch.sha256) for patch in record.patches]
    skip = sorted(skip_submodules)
    origin = record.location if record.kind == "git" else None
    tags = _tags(record, cache)
    key = [FORMAT, origin, record.commit, tags, record.sha256, patches, skip]

    def make(entry: Path) -> None:
        tree = entry / "source"
        try:
            if record.kind == "git":
                made = _check_out(record, tags, tree, cache, skip)
            else:
                made = _without_git(record, tree, cache, skip)
        except apply.Conflict as conflict:
            kept = cache.folder("trees") / f"conflict-{files.digest(key)[:12]}"
            files.remove(kept)
            tree.rename(kept)
            fix = f"The tree is kept in {kept}. Update the patch, or drop it."
            raise BuildError(conflict.cause, fix) from None
        made.digest = files.folder_digest(tree)
        (entry / "made.json").write_text(json.dumps(asdict(made)))

    def is_whole(entry: Path) -> bool:
        return _Made.read(entry).digest == files.folder_digest(entry / "source")

    entry = cache.entry("trees", key, make, is_whole)
    made = _Made.read(entry)
    for name in made.merged:
        log.info("skipped the patch %s: upstream has merged it", name)
    return entry / "source", record.model_copy(update={"submodules": made.submodules})


def _tags(record: SourceRecord, cache: Cache) -> dict[str, str] | None:
    """The tags of the tree, with their objects. None if it needs no history."""
    if record.tags is not None:
        return record.tags
    if record.tag is None:
        return None
    mirror = Mirror(record.location, cache).require(str(record.commit))
    return {record.tag: mirror.tag_object(record.tag, str(record.commit))}


def _without_git(record: SourceRecord, tree: Path, cache: Cache, skip: Sequence[str]) -> _Made:
    if record.kind == "sdist":
        name = f"{record.location} {record.version or ''}".rstrip()
        unpack(sdist.archive(record, cache), tree, name)
    elif record.kind == "folder":
        tree.mkdir(parents=True)
        folder = _still_there(record)
        local.copy_files(folder, local.folder_files(folder, cache), tree, record.sha256)
        lfs.refuse_pointers(tree, record.location, skip)
    else:
        raise InputError(f"{record.location} was adopted, and has no source", "Build it instead.")
    if not record.patches:
        return _Made()
    return _Made(merged=apply.patch_folder(tree, record.patches))


def _check_out(
    record: SourceRecord, tags: dict[str, str] | None, tree: Path, cache: Cache, skip: Sequence[str]
) -> _Made:
    commit = str(record.commit)
    log.info("checking out %s at %s", record.location, commit[:7])
    if tags is None and not record.patches:
        mirror = Mirror.with_files_of(record.location, commit, cache)
    else:
        mirror = Mirror(record.location, cache).require(commit)
    mirror.check_out(commit, tree, tags)
    submodules = Submodules(tree, mirror, skip)
    if record.dirty:
        submodules.fill()
        clone = _still_there(record)
        local.copy_files(clone, local.changed_files(clone, cache, commit), tree, record.sha256)
        apply.stage(tree)
    made = _Made()
    if record.patches:
        mirror.update_if_possible()  # A patch may have been made on a later commit.
        made.merged = apply.patch_clone(tree, record.patches, mirror.path, submodules.fill)
    made.submodules = submodules.fill()
    submodules.fill_lfs_files()
    return made


def _still_there(record: SourceRecord) -> Path:
    if not Path(record.location).is_dir():
        raise InputError(
            f"the source was the files in {record.location}, which is not on this machine",
            "Commit them, and build from the repository.",
        )
    return Path(record.location)
