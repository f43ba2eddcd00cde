"""Promote wheels from one index to another, or mirror one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelfactory.api.keywords import settings_for
from wheelfactory.api.publishing import key_settings, log_results
from wheelfactory.errors import InputError
from wheelfactory.indexes import Index, IndexFile, open_index, selection
from wheelfactory.indexes.copying import Copier
from wheelfactory.indexes.opening import load_key
from wheelfactory.indexes.static import check_exists
from wheelfactory.indexes.transfers import Progress, Result
from wheelfactory.spec.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CopyReport:
    source: str
    index: str
    wheels: tuple[Result, ...]

    @property
    def ok(self) -> bool:
        """No wheel failed, and not all were left out."""
        statuses = {result.status for result in self.wheels}
        return "failed" not in statuses and statuses != {"left out"}

    def to_json(self) -> dict[str, Any]:
        wheels = [result.to_json() for result in self.wheels]
        where = {"from": self.source, "index": self.index}
        return {"format": 1, "ok": self.ok, **where, "wheels": wheels}


def copy(
    *names: str,
    from_: str | Path,
    to: str | Path | None = None,
    channel: str | None = None,
    sign: str | Path | None = None,
    trust: str | Path | Sequence[str | Path] = (),
    dry_run: bool = False,
    progress: Progress | None = None,
    settings: Settings | None = None,
    **keywords: Any,
) -> CopyReport:
    """Copy wheels with their provenance, statements, signatures and yanks. Safe to repeat.

    :param names: Packages, requirements or wheels' file names. With none, every wheel.
    :param from_: The index to read, by name, URL or folder.
    :param to: The index to write. The default is that of the settings.
    :param channel: Only the wheels of this channel, such as "cu130-torch2.11".
    :param sign: A key that signs each wheel as well. The `sign` setting is never used for this.
    :param trust: Public keys. A wheel that none of them has signed is refused.
    :param dry_run: Make the checks that need no download, and send nothing.
    :param progress: Called, from several threads, with a wheel and the bytes sent so far.
    :raises InputError: The source does not hold a name, or an index cannot be used.
    :raises PublishError: An index cannot be read, or refuses the login.

    A wheel that is refused or fails on the way raises nothing: its result says why.
    """
    settings = settings_for(settings, {**keywords, **key_settings(None, trust)})
    source = open_index(str(from_), settings)
    destination = open_index(str(to) if to else None, settings)
    check_exists(source)
    if source.location == destination.location and not sign:
        raise InputError(f"--from and --to both name {source}", "Name another index with --to.")
    key = load_key(str(sign), Path.cwd()) if sign else None
    chosen = _named(source, names, channel, settings)
    destination.check_upload_access()
    log.info("%s from %s to %s", "checking a copy" if dry_run else "copying", source, destination)
    results = Copier(source, destination, settings, key, dry_run).copy(chosen, progress)
    log_results(results)
    return CopyReport(str(source), str(destination), tuple(results))


def _named(
    source: Index, names: Sequence[str], channel: str | None, settings: Settings
) -> list[IndexFile]:
    chosen: dict[str, IndexFile] = {}
    for name in names or source.projects():
        found = selection.in_channel(selection.find(source, name, settings.project), channel)
        if names and not found:
            raise selection.not_held(source, f"{name} in {channel}" if channel else name)
        chosen.update({file.url: file for file in found})
    if not chosen:
        raise selection.not_held(source, f"a wheel in {channel}" if channel else "a wheel")
    return list(chosen.values())
