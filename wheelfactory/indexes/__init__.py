"""Where wheels are published: static folders and buckets, and registries that take uploads.

Each kind is a module behind `base.Index`, and is imported only when it is opened.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from wheelfactory.errors import InputError
from wheelfactory.indexes import artifact_registry
from wheelfactory.indexes.base import Index, IndexFile
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.index import IndexSettings

if TYPE_CHECKING:
    from wheelfactory.spec.settings import Settings

__all__ = ["Index", "IndexFile", "open_index"]

DEFAULT_FOLDER = "index"


def open_index(name_url_or_dir: str | None, settings: "Settings") -> Index:
    """With None: the `to` setting, else the only configured index, else the folder `index`."""
    from wheelfactory.indexes.stores import open_store

    name, config, base = _choose(name_url_or_dir, settings)
    url = artifact_registry.configured_url(config) or config.url or ""
    if url.lower().startswith(("http://", "https://")):
        from wheelfactory.indexes.web import open_web_index

        return open_web_index(name, url, config, settings)
    if config.channels or config.provenance:
        raise InputError(
            f"{url} is a static index, which keeps its own channels and provenance",
            f"Remove those keys from [indexes.{name}].",
        )
    from wheelfactory.indexes.static import StaticIndex

    return StaticIndex(name, config, open_store(url, base, settings.offline))


def _choose(word: str | None, settings: "Settings") -> tuple[str, IndexSettings, Path]:
    """The index's name, its table, and the folder that a relative path starts from."""
    known = settings.indexes
    from_file = not word and settings.origins.get("to", "").endswith(".toml")
    word = word or settings.to
    if not word and len(known) > 1:
        raise InputError(
            f"several indexes are configured: {', '.join(known)}",
            'Name one with --to NAME, or put to = "NAME" in wheelfactory.toml.',
        )
    word = word or next(iter(known), None)
    if not word:
        return "", IndexSettings(url=DEFAULT_FOLDER), settings.project
    if word in known:
        return word, known[word], settings.project
    base = settings.project if from_file else Path.cwd()
    if known and "/" not in word and not (base / word).is_dir():
        fix = f"{suggestion(word, known)} For a new folder, write ./{word}"
        raise InputError(f"there is no index {word!r} in wheelfactory.toml", fix)
    return "", IndexSettings(url=word), base
