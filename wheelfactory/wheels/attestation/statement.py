"""The in-toto statement beside a wheel: what differs between runs, bound to the wheel's hash."""

import contextlib
import json
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from wheelfactory import __version__, files
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.spec.builds.actor import current_actor
from wheelfactory.wheels.attestation.report import Report

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:wheelfactory:verification"
KEPT_IN_RUN = ("emulated", "also-verified", "beside", "on-gpus")
"""Fields that are stored under `run`, where older readers of this format allow any key."""
CLOCK_TICK = 2
"""Seconds within which a file system may give two writes the same time."""


class Statement(Report):
    """A report, with when and where it was made."""

    format: Literal[1] = 1
    verifier: str = ""
    verified_at: str = ""
    run: dict[str, Any] = {}


def statement_path(wheel_path: Path) -> Path:
    return wheel_path.with_name(f"{wheel_path.name}.intoto.json")


def parse_statement(content: bytes) -> Statement | None:
    """Parse a statement, without its wheel. None if it is unreadable or not ours."""
    try:
        document = json.loads(content)
        if document["predicateType"] != PREDICATE_TYPE:
            return None
        (subject,) = document["subject"]
        predicate = document["predicate"]
        run = dict(predicate.get("run", {}))
        scope = {key: run.pop(key) for key in KEPT_IN_RUN if key in run}
        about = {"wheel": subject["name"], "sha256": subject["digest"]["sha256"]}
        return Statement.model_validate({**predicate, **scope, **about, "run": run})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, InputError):
        return None


def dump_statement(statement: Statement) -> bytes:
    predicate = statement.model_dump(mode="json", exclude={"wheel", "sha256"})
    for key in KEPT_IN_RUN:
        if value := predicate.pop(key):
            predicate["run"][key] = value
    document = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": statement.wheel, "digest": {"sha256": statement.sha256}}],
        "predicateType": PREDICATE_TYPE,
        "predicate": predicate,
    }
    return json.dumps(document, indent=2).encode() + b"\n"


def read_statement(wheel_path: Path, cache: Cache | None = None) -> Statement | None:
    """The statement beside a wheel, if it can be read and is about this name and these bytes.

    With a `cache`, a wheel that has not changed since it was last hashed is not read again.
    """
    try:
        statement = parse_statement(statement_path(wheel_path).read_bytes())
        if not statement or statement.wheel != wheel_path.name:
            return None
        return statement if _has_hash(wheel_path, statement.sha256, cache) else None
    except OSError:
        return None


def is_verified(wheel_path: Path, cache: Cache) -> bool:
    """Whether a wheel is whole and passed its checks. Quick, however large the wheel is."""
    statement = read_statement(wheel_path, cache)
    return bool(statement and statement.passed)


def _has_hash(path: Path, sha256: str, cache: Cache | None) -> bool:
    if not cache:
        return files.sha256(path) == sha256
    # Any write moves the change time, which no program can set back.
    stat = path.stat()
    identity = [sha256, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
    marker = cache.folder("lookups") / f"hashed-{files.digest(identity)[:32]}"
    if marker.exists():
        return True
    is_settled = time.time() - stat.st_ctime > CLOCK_TICK
    if files.sha256(path) != sha256:
        return False
    if is_settled:
        with contextlib.suppress(OSError):  # A full disk only costs the next run this hash.
            marker.touch()
    return True


def write_statement(
    wheel_path: Path,
    report: Report,
    run_facts: Mapping[str, Any] | None = None,
    earlier: Statement | None = None,
) -> Statement:
    """Record a report. An earlier run's facts, and its results on GPUs, are not forgotten.

    `run_facts` are given by the run that made the wheel. `earlier` is by default the statement
    that is beside it.
    """
    earlier = earlier or read_statement(wheel_path)
    report = report.with_gpu_results(earlier.gpu_results if earlier else ())
    run = dict(earlier.run) if earlier else {}
    if run_facts is not None:
        run.update(run_facts)
        run.setdefault("built", current_actor())
    run["verified"] = current_actor()
    statement = Statement(
        wheel=report.wheel,
        sha256=report.sha256,
        target=report.target,
        also_verified=report.also_verified,
        emulated=report.emulated,
        beside=report.beside,
        checks=report.checks,
        on_gpus=report.on_gpus,
        verifier=f"wheelfactory {__version__}",
        verified_at=datetime.now(UTC).isoformat(timespec="seconds"),
        run=run,
    )
    files.write(statement_path(wheel_path), dump_statement(statement))
    return statement
