"""What the readers of other tools' TOML files share."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from packaging.utils import canonicalize_name
from pydantic import AfterValidator, ConfigDict

from wheelfactory import files, urls
from wheelfactory.environments.uv.package_indexes import index_url, is_public_index
from wheelfactory.errors import InputError, shorten
from wheelfactory.spec import documents

MAX_LOCK_BYTES = 32 * 2**20  # A lock of 1,000 packages has about 4 MB.

Name = Annotated[str, AfterValidator(lambda name: str(canonicalize_name(name, validate=True)))]


class Table(documents.Model):
    """A table of another tool's file. That tool judges the keys that do not concern us."""

    model_config = ConfigDict(extra="ignore")


def read_toml(path: Path) -> dict[str, Any]:
    return documents.parse_toml(files.read_text(path, MAX_LOCK_BYTES), path)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn the ValueError of a bad version, marker or specifier into an error about this file."""
    try:
        yield
    except ValueError as error:
        reason = shorten(urls.redact(str(error).partition("\n")[0]))
        raise InputError(f"{path} is not valid: {reason}", "Correct it, or lock again.") from None


def as_url(location: str, folder: Path) -> str:
    """A URL without its login, or a `file:` URL for a path that is relative to `folder`."""
    if "://" in location:
        return urls.take_login(location)
    return (folder / location).resolve().as_uri()


def checked_commit(commit: str, name: str, path: Path) -> str:
    if not re.fullmatch(r"[0-9a-f]{40}", commit.lower()):
        raise InputError(f"{path} has no full commit for {name}", "Lock again.")
    return commit.lower()


def other_index(url: str) -> str | None:
    """Return the URL, or None for the user's default index and the public one that it replaces."""
    if url.rstrip("/") == (index_url() or "").rstrip("/"):
        return None
    return None if is_public_index(url) else url
