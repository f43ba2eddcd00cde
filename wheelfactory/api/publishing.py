"""Put wheels on an index."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Unpack

from wheelfactory.api.keywords import PublishKeywords, settings_for
from wheelfactory.indexes import open_index
from wheelfactory.indexes.install_lines import InstallLines, lines_for_published
from wheelfactory.indexes.opening import signing_key
from wheelfactory.indexes.operations import publish as publishing
from wheelfactory.indexes.operations.transfers import Progress, Result
from wheelfactory.spec.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublishReport:
    """What became of each wheel, and the commands that install those that are on the index."""

    index: str
    wheels: tuple[Result, ...]
    install: tuple[InstallLines, ...]

    @property
    def ok(self) -> bool:
        return not any(result.error for result in self.wheels)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": 1,
            "ok": self.ok,
            "index": self.index,
            "wheels": [result.to_json() for result in self.wheels],
            "install": [asdict(lines) for lines in self.install],
        }


def log_results(results: Sequence[Result]) -> None:
    for result in results:
        log.info("%s: %s", result.status, result.file.filename)
        if result.error:
            log.error("%s", result.error)


def publish(
    *wheels: str | Path,
    dry_run: bool = False,
    progress: Progress | None = None,
    settings: Settings | None = None,
    **keywords: Unpack[PublishKeywords],
) -> PublishReport:
    """Upload wheels to an index. One that has no passing statement is verified first.

    :param wheels: Wheels, or folders of them. With none, nothing is published.
    :param to: An index's name, URL or folder. The default is that of the settings.
    :param sign: The key that signs each statement: a PEM file, or a KMS key's URI.
    :param trust: Public keys. A wheel that none of them has signed gets a warning.
    :param dry_run: Make the checks, and send nothing.
    :param progress: Called, from several threads, with a wheel and the bytes sent so far.
    :raises InputError: A wheel or the index cannot be used. Nothing was sent.
    :raises CheckError: A wheel did not pass verification. Nothing was sent.
    :raises PublishError: The index refuses the login, or holds other bytes under a name.

    An upload that fails on the way raises nothing: its result has the status "failed".
    """
    settings = settings_for(settings, keywords)
    index = open_index(None, settings.index_options)
    if not wheels:
        log.warning("no wheel was named, so nothing is published")
        return PublishReport(str(index), (), ())
    paths = publishing.find_wheels([Path(each) for each in wheels])
    log.info("%s %s", "checking against" if dry_run else "publishing to", index)
    key = signing_key(settings.index_options, index.config)
    results = publishing.publish(
        paths, index, settings.run_options, key=key, dry_run=dry_run, progress=progress
    )
    log_results(results)
    there = [each.file for each in results if each.status in ("published", "already there")]
    return PublishReport(str(index), tuple(results), tuple(lines_for_published(index, there)))
