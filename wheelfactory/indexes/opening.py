"""From a name, a URL or a folder to the index of the right kind."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from wheelfactory import urls
from wheelfactory.errors import InputError
from wheelfactory.indexes import artifact_registry
from wheelfactory.indexes.base import Index
from wheelfactory.indexes.bucket import BucketStore
from wheelfactory.indexes.catalog import OVERVIEW, Catalog
from wheelfactory.indexes.static import StaticIndex
from wheelfactory.indexes.stores import FolderStore, Store
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.index import IndexSettings
from wheelfactory.spec.settings import Settings

DEFAULT_FOLDER = "index"


def open_index(name_url_or_dir: str | None, settings: Settings) -> Index:
    """With None: the `to` setting, else the only configured index, else the folder `index`."""
    name, config, base = _choose(name_url_or_dir, settings)
    url = urls.take_login(artifact_registry.configured_url(config) or config.url or "")
    if url.lower().startswith(("http://", "https://")):
        # httpx and the page parser would double the start-up time of a look-up in a folder.
        from wheelfactory.indexes.web import open_web_index

        companion = None
        if config.provenance:
            companion = Catalog(_open_store(config.provenance, settings.project, config, settings))
        return open_web_index(name, url, config, settings, companion)
    if config.channels or config.provenance:
        raise InputError(
            f"{url} is a static index, which keeps its own channels and provenance",
            f"Remove those keys from [indexes.{name}].",
        )
    return StaticIndex(name, config, _open_store(url, base, config, settings))


def _choose(word: str | None, settings: Settings) -> tuple[str, IndexSettings, Path]:
    """The index's name, its table, and the folder that a relative path starts from."""
    known = settings.indexes
    base = Path.cwd() if word else _base_of("to", settings)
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
    if known and "/" not in word and not (base / word).is_dir():
        fix = f"{suggestion(word, known)} For a new folder, write ./{word}"
        raise InputError(f"there is no index {word!r} in wheelfactory.toml", fix)
    return "", IndexSettings(url=word), base


def _base_of(key: str, settings: Settings) -> Path:
    """A path in wheelfactory.toml starts beside that file. One in a flag starts here."""
    is_from_file = settings.origins.get(key, "").endswith(".toml")
    return settings.project if is_from_file else Path.cwd()


def _open_store(where: str, base: Path, config: IndexSettings, settings: Settings) -> Store:
    """A bucket, or a folder. A path to the index's `simple` folder means the index."""
    match = re.match(r"([A-Za-z0-9+]+)://", where)
    scheme = match[1].lower() if match else ""
    if scheme in ("gs", "s3"):
        return BucketStore(where, config.timeout, settings.offline)
    if scheme not in ("", "file"):
        fix = "Name a folder, gs://BUCKET or s3://BUCKET."
        raise InputError(f"cannot keep an index at {where}", fix)
    if scheme == "file":
        where = unquote(urlsplit(where).path)
    path = base / Path(where).expanduser()
    if path.name == "simple":
        for root in path.parents[:2]:  # The second is the index's if the first is a channel's.
            if (root / OVERVIEW).is_file():
                return FolderStore(root)
    return FolderStore(path)
