"""What no commit holds: a plain folder's files, and the uncommitted changes of a clone."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.sources import git

_OUTPUT_PATHS = re.compile(
    r"(.*/)?(\.git|__pycache__|[^/]*\.egg-info)|wheelhouse|dist|build/(lib|(lib|temp|bdist)\..*)"
)
_OUTPUT_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG", "simple/index.html")


def is_clone(folder: Path) -> bool:
    return (folder / ".git").exists()


def is_bare(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and all(
        (folder / name).is_dir() for name in ("objects", "refs")
    )


def folder_files(folder: Path, cache: Cache, inside: str = "") -> list[str]:
    """Every file and link, but for environments, caches and what earlier builds left."""
    found: list[str] = []
    for entry in os.scandir(folder / inside):
        name = inside + entry.name
        if entry.is_dir(follow_symlinks=False):
            if not _is_output(folder, name, cache):
                found += folder_files(folder, cache, f"{name}/")
        elif entry.name != ".git" and (entry.is_file() or entry.is_symlink()):
            found.append(name)
    return sorted(found)


def changed_files(clone: Path, cache: Cache, commit: str = "HEAD") -> list[str]:
    """The files that differ from `commit`, new and deleted ones included, in submodules too."""
    found: set[str] = set()
    for name in _changed_names(clone, cache, commit):
        if (clone / name).is_symlink() or not is_clone(clone / name):
            found.add(name)
            continue
        pinned = git.look(clone, "rev-parse", "-q", "--verify", f"{commit}:{name}", check=False)
        if pinned.returncode:
            found.update(folder_files(clone, cache, f"{name}/"))
        else:
            inner = changed_files(clone / name, cache, pinned.stdout.strip())
            found.update(f"{name}/{each}" for each in inner)
    return sorted(found)


def content_hash(folder: Path, names: Sequence[str]) -> str:
    return files.digest([[name, files.file_state(folder / name)] for name in names])


def copy_files(folder: Path, names: Sequence[str], tree: Path, expected: str | None) -> None:
    """Give `tree` these files as `folder` has them, which must be as they were when hashed."""
    for name in names:
        path = tree / name
        if os.path.lexists(path) and path.parent.resolve().is_relative_to(tree.resolve()):
            files.remove(path)
    for name in names:
        if files.file_state(folder / name):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(folder / name, tree / name, follow_symlinks=False)
    if content_hash(tree, names) != expected:
        raise InputError(
            f"the files in {folder} have changed since this build was planned",
            "Build again. Only a commit or an sdist can be rebuilt later.",
        )


def _changed_names(clone: Path, cache: Cache, commit: str) -> Iterator[str]:
    flags = ["--porcelain", "-z", "--no-renames", "--untracked-files=all"]
    for line in git.fields(git.look(clone, "status", *flags, "--ignore-submodules=none")):
        name = line[3:].rstrip("/")
        folders = (str(parent) for parent in Path(name).parents[:-1])
        if line[0] != "?" or not any(_is_output(clone, each, cache) for each in folders):
            yield name
    since = git.look(clone, "diff-tree", "-r", "-z", "--name-only", commit, "HEAD", "--")
    yield from git.fields(since)


def _is_output(root: Path, name: str, cache: Cache) -> bool:
    folder = root / name
    if _OUTPUT_PATHS.fullmatch(name) or folder == cache.root:
        return True
    ignore = folder / ".gitignore"
    if ignore.is_file() and ignore.read_bytes().strip() == b"*":
        return True
    return any((folder / mark).exists() for mark in _OUTPUT_MARKS)
