"""The in-toto statement beside a wheel: what differs between runs, bound to the wheel's hash."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from wheelfactory import __version__, files
from wheelfactory.errors import InputError
from wheelfactory.wheels.report import SMOKE_TEST, Report

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PREDICATE_TYPE = "urn:wheelfactory:verification"


class Statement(Report):
    """A report, with when and where it was made."""

    format: Literal[1] = 1
    verifier: str = ""
    verified_at: str = ""
    run: dict[str, Any] = {}


def statement_path(wheel_path: Path) -> Path:
    return wheel_path.with_name(f"{wheel_path.name}.intoto.json")


def read_statement(wheel_path: Path) -> Statement | None:
    """The statement beside a wheel, if it can be read and is about this name and these bytes."""
    try:
        document = json.loads(statement_path(wheel_path).read_bytes())
        (subject,) = document["subject"]
        about = {"wheel": subject["name"], "sha256": subject["digest"]["sha256"]}
        statement = Statement.model_validate({**document["predicate"], **about})
        ours = document["predicateType"] == PREDICATE_TYPE and statement.wheel == wheel_path.name
        return statement if ours and statement.sha256 == files.sha256(wheel_path) else None
    except (OSError, ValueError, LookupError, TypeError, InputError):
        return None


def write_statement(
    wheel_path: Path, report: Report, run_facts: Mapping[str, Any] | None = None
) -> Statement:
    """Record a report. An earlier run's facts, and its result on a GPU, are not forgotten."""
    earlier = read_statement(wheel_path)
    checks = report.checks
    if earlier and report.check(SMOKE_TEST).status == "not run":
        checks = (*(each for each in checks if each.name != SMOKE_TEST), earlier.check(SMOKE_TEST))
    statement = Statement(
        wheel=report.wheel,
        sha256=report.sha256,
        target=report.target,
        checks=checks,
        verifier=f"wheelfactory {__version__}",
        verified_at=datetime.now(UTC).isoformat(timespec="seconds"),
        run={**(earlier.run if earlier else {}), **(run_facts or {})},
    )
    document = {
        "_type": STATEMENT_TYPE,
        "subject": [{"name": report.wheel, "digest": {"sha256": report.sha256}}],
        "predicateType": PREDICATE_TYPE,
        "predicate": statement.model_dump(mode="json", exclude={"wheel", "sha256"}),
    }
    files.write(statement_path(wheel_path), json.dumps(document, indent=2) + "\n")
    return statement
