"""The files of this machine that `--env` brings into a build, as with `--env CPATH=/sw/include`.

They are inputs like the source, so their content is in the digest.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache

PATH = re.compile(r"""(?:^|[\s:;,="']|-[IL]|-isystem)(/[^\s:;,"']+)""")
NOT_INPUTS = re.compile(r"/(dev|proc|sys)/|/[^/]*/?$|/usr(/local)?/s?bin/?$")


def paths_in(value: str) -> list[Path]:
    """The files and folders that a variable names: alone, in a list, or among compiler flags."""
    words = [value] if os.path.exists(value) else PATH.findall(value)
    inputs = (word for word in words if word.startswith("/") and not NOT_INPUTS.match(word))
    return [Path(word) for word in inputs if os.path.exists(word)]


def hash_named_files(env: Mapping[str, str], cache: Cache) -> dict[str, str]:
    """Hash the content of the files that each variable names."""
    hashes = {}
    for name, value in env.items():
        if paths := [file for path in paths_in(value) for file in _files_under(path)]:
            hashes[name] = _content_hash(paths, cache)
    return hashes


def _files_under(path: Path) -> Iterator[Path]:
    """List the files under a path, following links as a compiler does."""
    if path.is_file():
        yield path
    seen = set()
    for folder, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(set(folders) - {".git", "__pycache__"})
        for file in (Path(folder, name) for name in sorted(names)):
            if file.is_file() and os.access(file, os.R_OK):
                yield file


def _content_hash(paths: list[Path], cache: Cache) -> str:
    """Hash a path's files. An SDK is large, so only a new change time rereads it."""

    def read() -> str:
        return files.digest([[str(path), files.sha256(path)] for path in paths])

    stats = [(str(path), path.stat()) for path in paths]
    if sum(stat.st_size for _, stat in stats) < 2**24:
        return read()
    key = [[name, stat.st_ino, stat.st_size, stat.st_ctime_ns] for name, stat in stats]
    return Cache(cache.root).remember("the files that --env names", key, read)
