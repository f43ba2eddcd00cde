"""Check a set of wheels, then add them to an index, several at once."""

import hashlib
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache as memoised
from pathlib import Path
from typing import Any, Literal

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError, WheelfactoryError
from wheelfactory.indexes import rules
from wheelfactory.indexes.base import Advance, Index, IndexFile, Upload
from wheelfactory.wheels.archive import Wheel, read_wheel
from wheelfactory.wheels.statement import Statement, read_statement

AT_ONCE = 4
Status = Literal["published", "already there", "would publish", "failed"]
Progress = Callable[[IndexFile, int], object]
"""Told a wheel and how many of its bytes have been sent. Called from several threads."""


@dataclass(frozen=True)
class Result:
    path: Path
    file: IndexFile
    status: Status
    error: str = ""

    def to_json(self) -> dict[str, Any]:
        return {
            "filename": self.file.filename,
            "path": str(self.path),
            "sha256": self.file.sha256,
            "channel": self.file.channel,
            "status": self.status,
            "error": self.error or None,
        }


def find_wheels(paths: Sequence[Path]) -> list[Path]:
    """The wheels that are named, and those directly inside the folders that are."""
    found = []
    for path in paths:
        inside = [path] if path.suffix == ".whl" or path.is_file() else sorted(path.glob("*.whl"))
        if not inside:
            raise InputError(f"there is no wheel in {path}", "Run `wheelfactory build` first.")
        found += inside
    return list({path.resolve(): path for path in found}.values())


def publish(
    wheels: Sequence[Path],
    index: Index,
    cache: Cache,
    *,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> list[Result]:
    """A wheel that is refused raises before any is sent. One that fails on the way is a result."""
    opened = [read_wheel(path) for path in wheels]
    rules.check_committed(opened)
    index.check_upload_access()
    listed = memoised(index.taken)
    rules.check_split_sets(opened, listed)
    uploads = [_prepare(wheel, index, cache, dry_run) for wheel in opened]
    rounds = _rounds(uploads, index, listed)
    if dry_run:
        return [_foreseen(upload, listed(upload.file.project)) for upload in uploads]
    results = {each.path: each for batch in rounds for each in _send_all(batch, index, progress)}
    return [results[wheel.path] for wheel in opened]


def describe(wheel: Wheel, statement: Statement | None) -> IndexFile:
    """The entry that an index keeps for a wheel."""
    file = IndexFile(
        filename=wheel.path.name,
        sha256=statement.sha256 if statement else files.sha256(wheel.path),
        size=wheel.path.stat().st_size,
        requires_python=wheel.metadata.get("Requires-Python"),
        upload_time=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        metadata_sha256=hashlib.sha256(wheel.metadata_bytes).hexdigest(),
        checks=[c.name for c in statement.checks if c.status == "passed"] if statement else (),
        gpu_passed=bool(statement and statement.gpu_passed),
    )
    if not (made := wheel.provenance):
        return file
    return file._replace(
        channel=made.target.channel,
        patched=bool(made.source.patches),
        target_fields=made.target.model_dump(mode="json", exclude_defaults=True),
        **made.model_dump(include={"package", "digest", "revision"}, by_alias=False),
        **made.model_dump(include={"variant", "options", "reduced"}, by_alias=False),
        **made.source.model_dump(include={"commit", "commit_time", "ref"}, by_alias=False),
    )


def _prepare(wheel: Wheel, index: Index, cache: Cache, dry_run: bool) -> Upload:
    need_gpu = index.config.require_gpu_test
    statement = read_statement(wheel.path)
    is_proven = statement and statement.passed and (statement.gpu_passed or not need_gpu)
    if not is_proven and not dry_run:
        from wheelfactory.wheels.verify import ensure_verified

        statement = ensure_verified(wheel.path, cache, need_gpu=need_gpu)
    file = describe(wheel, statement)
    index.check_accepts(file)
    return Upload(wheel, file)


def _rounds(
    uploads: Sequence[Upload], index: Index, listed: Callable[[str], Sequence[IndexFile]]
) -> list[list[Upload]]:
    """Check the set against the index and itself. A revision follows the one it supersedes."""
    rounds: dict[int, list[Upload]] = {}
    earlier: list[IndexFile] = []
    for upload in sorted(uploads, key=lambda each: each.file.build or (0, "")):
        file = upload.file
        rules.check_against(file, listed(file.project), index)
        if not any(each.filename == file.filename for each in listed(file.project)):
            rules.check_against(file, earlier, "this set")
        earlier.append(file)
        rounds.setdefault(file.build[0] if file.build else 0, []).append(upload)
    return list(rounds.values())


def _foreseen(upload: Upload, listed: Sequence[IndexFile]) -> Result:
    there = next((each for each in listed if each.filename == upload.file.filename), None)
    status: Status = "already there" if there else "would publish"
    return Result(upload.wheel.path, upload.file, status)


def _send_all(uploads: Sequence[Upload], index: Index, progress: Progress | None) -> list[Result]:
    """In daemon threads, so that Ctrl-C does not wait for a server that has stalled."""
    slots, stopping = threading.Semaphore(AT_ONCE), threading.Event()
    futures: list[Future[Result]] = [Future() for _ in uploads]

    def work(upload: Upload, future: Future[Result]) -> None:
        def advance(sent: int) -> None:
            if stopping.is_set():
                raise KeyboardInterrupt  # Ctrl-C itself reaches only the main thread.
            if progress:
                progress(upload.file, sent)

        try:
            future.set_result(_send(upload, index, advance))
        except BaseException as error:
            future.set_exception(error)
        slots.release()

    try:
        for job in zip(uploads, futures, strict=True):
            slots.acquire()
            threading.Thread(target=work, args=job, daemon=True).start()
        return [future.result() for future in futures]
    finally:
        stopping.set()
        wait(futures, timeout=1)  # Time for them to remove their partial files.


def _send(upload: Upload, index: Index, advance: Advance) -> Result:
    try:
        status: Status = "published" if index.add(upload, advance) else "already there"
    except (WheelfactoryError, OSError) as error:
        return Result(upload.wheel.path, upload.file, "failed", str(error))
    return Result(upload.wheel.path, upload.file, status)
