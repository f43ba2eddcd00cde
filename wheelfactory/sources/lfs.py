"""Git LFS: replace each pointer in a tree with its content, or refuse the tree."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from wheelfactory import files
from wheelfactory.errors import BuildError, InputError
from wheelfactory.sources import git
from wheelfactory.sources.mirror import Mirror

log = logging.getLogger(__name__)

_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(?:ext-.*\n)*"
    rb"oid sha256:([0-9a-f]{64})\r?\nsize \d+\s*"
)
_POINTER_SIZES = range(100, 1024)  # The format's own bound.
_SKIP = "If the build does not need them, name them in the recipe's `skip-submodules`."


@dataclass(frozen=True)
class Pointer:
    path: str  # From the root of the tree.
    sha256: str


def pointers(tree: Path, skip: Sequence[str]) -> Iterator[Pointer]:
    """Find LFS pointers, except in files or folders that a glob in `skip` matches."""
    for parent, folders, names in os.walk(tree):
        folders[:] = sorted(set(folders) - {".git"})
        for name in sorted(names):
            path = Path(parent, name)
            if path.is_symlink() or path.stat().st_size not in _POINTER_SIZES:
                continue
            match = _POINTER.fullmatch(path.read_bytes())
            relative = path.relative_to(tree)
            if match and not _is_skipped(relative, skip):
                yield Pointer(str(relative), match[1].decode())


def refuse_pointers(tree: Path, location: str, skip: Sequence[str]) -> None:
    """Refuse LFS pointers in a source that has no repository to fetch from."""
    if found := list(pointers(tree, skip)):
        raise InputError(
            f"{location} has Git LFS pointers in place of files: {_listed(found)}",
            f"Build from a clone or its URL. {_SKIP}",
        )


def fill(
    tree: Path, prefix: str, wanted: Sequence[Pointer], mirror: Mirror, places: Sequence[str]
) -> None:
    """Fill in the pointers of the repository at `tree / prefix`, trying each of `places`."""
    repo, complaint = tree / prefix, ""
    stores = [mirror.path, *(_git_folder(place) for place in places if not git.is_url(place))]
    missing = _copy_known(tree, wanted, stores)
    for place in dict.fromkeys(places):
        if missing:
            complaint = _fetch(repo, prefix, missing, mirror, place)
            missing = _copy_known(tree, missing, [mirror.path])
    if missing:
        raise BuildError(
            f"cannot get the Git LFS content of {_listed(missing)}:\n{complaint}",
            f"Check that it was pushed, and that you may read it. {_SKIP}",
        )
    # Else git would call the tree dirty, and the project's version would say so.
    tracked = set(git.fields(git.own(repo, "ls-files", "-z")))
    names = tracked & {pointer.path.removeprefix(prefix) for pointer in wanted}
    hide = ["update-index", "--assume-unchanged", "-z", "--stdin"]
    git.own(repo, *hide, stdin="".join(f"{name}\0" for name in names))


def _fetch(repo: Path, prefix: str, wanted: Sequence[Pointer], mirror: Mirror, place: str) -> str:
    """Download into the mirror. Returns what git-lfs had to say."""
    if git.is_url(place):
        mirror.cache.require_network(f"the Git LFS content of {_listed(wanted)}")
    if git.own(mirror.path, "lfs", "version", check=False).returncode:
        cause = f"the source keeps files in Git LFS: {_listed(wanted)}"
        raise InputError(cause, f"Install git-lfs. {_SKIP}")
    log.info("fetching %s from Git LFS", _listed(wanted))
    commit = git.own(repo, "rev-parse", "HEAD").stdout.strip()
    words = ["lfs", "fetch", "--exclude=", f"--include={_patterns(wanted, prefix)}", place, commit]
    # git-lfs would look for .lfsconfig in the mirror's HEAD, which it does not have.
    server = git.own(repo, "config", "--file=.lfsconfig", "lfs.url", check=False).stdout.strip()
    if server and git.is_url(place):
        words = ["-c", f"lfs.url={git.public_url(server)}", *words]
    return git.complaint(git.remote(mirror.path, place, *words))


def _patterns(wanted: Sequence[Pointer], prefix: str) -> str:
    """Join globs into the one argument that git-lfs takes. If that is long, fetch all."""
    globs = ",".join(re.sub(r"[^\w./-]", "*", each.path.removeprefix(prefix)) for each in wanted)
    return globs if len(globs) < 50_000 else ""


def _copy_known(tree: Path, wanted: Sequence[Pointer], stores: Sequence[Path]) -> list[Pointer]:
    """Copy files from the stores, ours first, and return the pointers that none has."""
    missing = []
    for pointer in wanted:
        name = Path("lfs/objects", pointer.sha256[:2], pointer.sha256[2:4], pointer.sha256)
        for store in stores:
            if (store / name).is_file() and files.sha256(store / name) == pointer.sha256:
                shutil.copyfile(store / name, tree / pointer.path)
                break
        else:
            files.remove(stores[0] / name)  # git-lfs would take a damaged copy for the content.
            missing.append(pointer)
    return missing


def _git_folder(clone: str) -> Path:
    found = git.look(Path(clone), "rev-parse", "--git-common-dir", check=False).stdout.strip()
    return Path(clone, found)


def _is_skipped(path: Path, skip: Sequence[str]) -> bool:
    names = [path, *path.parents[:-1]]
    return any(fnmatchcase(str(name), glob.strip("/")) for name in names for glob in skip)


def _listed(found: Sequence[Pointer]) -> str:
    shown = ", ".join(pointer.path for pointer in found[:3])
    return f"{shown} and {len(found) - 3} more" if found[3:] else shown
