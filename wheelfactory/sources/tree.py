"""The tree that a record stands for: checked out or unpacked, patched, and kept in the cache."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import BuildError, InputError
from wheelfactory.sources import apply, local, sdist
from wheelfactory.sources.mirror import Mirror
from wheelfactory.sources.submodules import Submodules
from wheelfactory.sources.unpack import unpack
from wheelfactory.spec.provenance import SourceRecord

FORMAT = 1
Say = Callable[[str], object]
_Made = tuple[dict[str, str], list[str]]  # Submodules' commits, and the patches that were skipped.


def source_tree(
    record: SourceRecord,
    cache: Cache,
    say: Say = lambda line: None,
    *,
    skip_submodules: Sequence[str] = (),
) -> tuple[Path, SourceRecord]:
    """The tree, which must be copied before use, and the record with its submodules."""
    patches = [(patch.name, patch.sha256) for patch in record.patches]
    skip = sorted(skip_submodules) if record.kind == "git" else []
    origin = record.location if record.kind == "git" else None
    key = [FORMAT, origin, record.commit, record.tag, record.sha256, patches, skip]

    def make(entry: Path) -> None:
        tree = entry / "source"
        try:
            made = _make(record, tree, cache, skip, say)
        except apply.Conflict as conflict:
            kept = cache.folder("trees") / f"conflict-{files.digest(key)[:12]}"
            files.remove(kept)
            tree.rename(kept)
            fix = f"The tree is kept in {kept}. Update the patch, or drop it."
            raise BuildError(conflict.cause, fix) from None
        (entry / "made.json").write_text(json.dumps(made))

    entry = cache.entry("trees", key, make)
    submodules, merged = json.loads((entry / "made.json").read_text())
    for name in merged:
        say(f"skipped the patch {name}: upstream has merged it")
    return entry / "source", record.model_copy(update={"submodules": submodules})


def _make(record: SourceRecord, tree: Path, cache: Cache, skip: Sequence[str], say: Say) -> _Made:
    if record.kind == "git":
        return _check_out(record, tree, cache, skip, say)
    if record.kind == "sdist":
        name = f"{record.location} {record.version or ''}".rstrip()
        unpack(sdist.archive(record, cache), tree, name)
    elif record.kind == "folder":
        tree.mkdir(parents=True)
        folder = _still_there(record)
        local.copy_files(folder, local.folder_files(folder, cache), tree, record.sha256)
    else:
        raise InputError(f"{record.location} was adopted, and has no source", "Build it instead.")
    return {}, apply.patch_folder(tree, record.patches) if record.patches else []


def _check_out(
    record: SourceRecord, tree: Path, cache: Cache, skip: Sequence[str], say: Say
) -> _Made:
    commit = str(record.commit)
    say(f"checking out {record.location} at {commit[:7]}")
    mirror = Mirror(record.location, cache).require(commit)
    mirror.check_out(commit, tree, record.tag)
    submodules = Submodules(tree, record.location, cache, skip, say)
    if record.dirty:
        submodules.fill()
        clone = _still_there(record)
        local.copy_files(clone, local.changed_files(clone, cache, commit), tree, record.sha256)
        apply.stage(tree)
    merged = []
    if record.patches:
        mirror.update_if_possible()  # A patch may have been made on a later commit.
        merged = apply.patch_clone(tree, record.patches, mirror.path, submodules.fill)
    return submodules.fill(), merged


def _still_there(record: SourceRecord) -> Path:
    if not Path(record.location).is_dir():
        raise InputError(
            f"the source was the files in {record.location}, which is not on this machine",
            "Commit them, and build from the repository.",
        )
    return Path(record.location)
