"""The cache's copies of published wheels."""

from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.indexes.base import Index
from wheelfactory.indexes.index_file import IndexFile


def downloaded(index: Index, file: IndexFile, cache: Cache) -> Path:
    """The wheel's path in the cache. It is fetched only if no whole copy is there."""

    def fetch(folder: Path) -> None:
        folder.mkdir()
        index.download(file, folder)

    def is_whole(folder: Path) -> bool:
        return file.sha256 in (None, files.sha256(folder / file.filename))

    key = [file.filename, file.sha256 or file.url]
    return cache.entry("downloads", key, fetch, is_whole) / file.filename
