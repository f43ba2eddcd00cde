"""From a name, a URL or a folder to the index of the right kind."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from wheelfactory import urls
from wheelfactory.errors import InputError
from wheelfactory.indexes.base import Index
from wheelfactory.indexes.registry import artifact_registry
from wheelfactory.indexes.static.bucket import BucketStore
from wheelfactory.indexes.static.catalog import OVERVIEW, Catalog
from wheelfactory.indexes.static.index import StaticIndex
from wheelfactory.indexes.static.stores import FolderStore, Store
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.index import IndexSettings
from wheelfactory.spec.options import IndexOptions

if TYPE_CHECKING:
    from wheelfactory.wheels.attestation.keys import SigningKey, TrustedKeys

DEFAULT_FOLDER = "index"


def open_index(name_url_or_dir: str | None, index_options: IndexOptions) -> Index:
    """Open an index. The default is `to`, else the only configured one, else the folder `index`."""
    name, config, base = _choose(name_url_or_dir, index_options)
    index = _open(name, config, base, index_options)
    if not name and (table := _table_for(index, index_options)):
        rules = table.model_dump(include={"sign", "trust", "require_gpu_test"}, by_alias=False)
        index.config = config.model_copy(update=rules)
    if name_url_or_dir or index_options.repeat_to:
        index.named_as = index.name or index.location
    index.trust = trusted_keys(index_options, index.config)
    return index


def trusted_keys(
    options: IndexOptions, config: IndexSettings | None = None
) -> "TrustedKeys | None":
    """Load the keys that the index of `config` trusts, if any. The default is the default index."""
    config = config or _default_table(options)
    names, base = options.trust, options.trust_folder
    if config and config.trust:
        names, base = config.trust, options.project
    if not names:
        return None
    from wheelfactory.wheels.attestation.keys import load_trusted_keys  # Slow to import.

    return load_trusted_keys(names, base)


def signing_key(options: IndexOptions, config: IndexSettings) -> "SigningKey | None":
    """The key for what is published to the index with this table. None if none is named."""
    name, base = options.sign, options.sign_folder
    if config.sign:
        name, base = config.sign, options.project
    return load_key(name, base) if name else None


def load_key(name: str, base: Path) -> "SigningKey":
    from wheelfactory.wheels.attestation.keys import load_signing_key  # Slow to import.

    return load_signing_key(name, base)


def _open(name: str, config: IndexSettings, base: Path, options: IndexOptions) -> Index:
    url = urls.take_login(artifact_registry.configured_url(config) or config.url or "")
    if url.lower().startswith(("http://", "https://")):
        # httpx and the page parser would double the start-up time of a look-up in a folder.
        from wheelfactory.indexes.registry.web import open_web_index

        companion = None
        if config.provenance:
            companion = Catalog(_open_store(config.provenance, options.project, config, options))
        return open_web_index(name, url, config, options, companion)
    if config.channels or config.provenance:
        raise InputError(
            f"{url} is a static index, which keeps its own channels and provenance",
            f"Remove those keys from [indexes.{name}].",
        )
    return StaticIndex(name, config, _open_store(url, base, config, options))


def _choose(word: str | None, options: IndexOptions) -> tuple[str, IndexSettings, Path]:
    """The index's name, its table, and the folder that a relative path starts from."""
    known = options.indexes
    base = Path.cwd() if word else options.to_folder
    word = word or options.to
    if not word and len(known) > 1:
        raise InputError(
            f"several indexes are configured: {', '.join(known)}",
            'Name one with --to NAME, or put to = "NAME" in wheelfactory.toml.',
        )
    word = word or next(iter(known), None)
    if not word:
        return "", IndexSettings(url=DEFAULT_FOLDER), options.project
    if word in known:
        return word, known[word], options.project
    if known and "/" not in word and not (base / word).is_dir():
        fix = f"{suggestion(word, known)} For a new folder, write ./{word}"
        raise InputError(f"there is no index {word!r} in wheelfactory.toml", fix)
    return "", IndexSettings(url=word), base


def _table_for(index: Index, options: IndexOptions) -> IndexSettings | None:
    """Find the table of an index that was named by its address, whose rules hold all the same."""
    for table in options.indexes.values():
        url = artifact_registry.configured_url(table) or table.url or ""
        if "://" not in url:
            url = os.path.abspath(options.project / Path(url).expanduser())
        addresses = (url, table.install_url or url)
        if _bare(index.location) in map(_bare, addresses):
            return table
    return None


def _bare(address: str) -> str:
    return address.rstrip("/").removesuffix("/simple")


def _default_table(options: IndexOptions) -> IndexSettings | None:
    if options.to or len(options.indexes) != 1:
        return options.indexes.get(options.to or "")
    return next(iter(options.indexes.values()))


def _open_store(where: str, base: Path, config: IndexSettings, options: IndexOptions) -> Store:
    """A bucket, or a folder. A path to the index's `simple` folder means the index."""
    match = re.match(r"([A-Za-z0-9+]+)://", where)
    scheme = match[1].lower() if match else ""
    if scheme in ("gs", "s3"):
        return BucketStore(where, config.timeout, options.offline)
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
