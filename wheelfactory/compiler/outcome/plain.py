"""`--plain` builds a wheel even if the wheelhouse has it. This settles which of the two stays."""

from pathlib import Path

from wheelfactory import files
from wheelfactory.progress import Task
from wheelfactory.wheels.attestation.statement import statement_path


def set_aside(wheel: Path, out: Path, task: Task) -> None:
    """Make room for a plain build's wheel. An earlier one that differs moves to `replaced/`."""
    earlier = out / wheel.name
    if not earlier.exists():
        return
    if files.sha256(earlier) == files.sha256(wheel):
        task.say("the plain build has the same bytes as the wheel that was in the wheelhouse")
        return
    kept = out / "replaced" / wheel.name
    kept.parent.mkdir(exist_ok=True)
    earlier.replace(kept)
    if statement_path(earlier).exists():
        statement_path(earlier).replace(statement_path(kept))
    task.warn(
        f"the plain build's bytes differ from those of the earlier wheel, which is now {kept}. "
        "If that one was published and is wrong, supersede it with --revision."
    )
