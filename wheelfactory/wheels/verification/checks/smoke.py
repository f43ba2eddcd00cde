"""Check 7: the wheel's own script compares a kernel's result with a reference, on a GPU."""

import re
from collections.abc import Sequence
from pathlib import Path

from wheelfactory.errors import CommandError
from wheelfactory.wheels.attestation.report import SMOKE_TEST, Check, fault, judged
from wheelfactory.wheels.reading.binaries import gpu_code_of
from wheelfactory.wheels.verification.runtime import Runtime
from wheelfactory.wheels.verification.subject import Subject

TIME_LIMIT = 900
STARTED = "wheelfactory: the smoke test starts"
LAUNCHER = f"import runpy, sys; print({STARTED!r}, flush=True); "
LAUNCHER += "runpy.run_path(sys.argv.pop(), run_name='__main__')"


def obstacle(subject: Subject, gpus: Sequence[int]) -> Check | None:
    """Why the test cannot be run on these GPUs, if it cannot."""
    code = gpu_code_of(subject.binaries)
    if not subject.expect.smoke_test:
        if code or (subject.binaries and subject.target.cuda):
            return not_run("the wheel has no smoke test")
        return Check(name=SMOKE_TEST, status="not applicable", summary="no use of a GPU")
    if subject.target.is_foreign:
        return not_run(f"it needs an {subject.target.machine} machine with a GPU")
    if not gpus:
        return not_run("no GPU here; run `wheelfactory verify --gpu` where there is one")
    if code and not all(code.serves(gpu, subject.target.gpu_archs) for gpu in gpus):
        return not_run(f"it has no code for this machine's {_names(gpus)} ({code})")
    return None


def check(subject: Subject, runtime: Runtime, folder: Path, gpus: Sequence[int]) -> Check:
    """Run the smoke test. `folder` must be readable in the runtime."""
    script = folder / "smoke_test.py"
    script.write_text(subject.expect.smoke_test or "", encoding="utf-8")
    try:
        done = runtime.python("-c", LAUNCHER, script, timeout=TIME_LIMIT)
    except CommandError as error:
        return _failed(error.cause, gpus)
    said = "\n".join((done.stdout.replace(STARTED, "") + done.stderr).strip().splitlines()[-12:])
    if STARTED not in done.stdout:
        return not_run(f"the GPU cannot be reached from the environment: {said}")
    if not done.returncode:
        return judged(SMOKE_TEST, [], f"on {_names(gpus)}")
    if lacking := re.search(r"ModuleNotFoundError: No module named '([\w.]+)'\s*$", done.stderr):
        return not_run(f"the environment lacks {lacking[1]}, which the test imports")
    return _failed(f"exit code {done.returncode}\n{said}", gpus)


def not_run(why: str) -> Check:
    return Check(name=SMOKE_TEST, status="not run", summary=why)


def _failed(said: str, gpus: Sequence[int]) -> Check:
    cause = (
        "a kernel is wrong or missing for this GPU, or the driver is older than the wheel's CUDA"
    )
    finding = fault(f"the smoke test failed: {said}", cause, "Check the driver, then the source.")
    return judged(SMOKE_TEST, [finding], f"on {_names(gpus)}")


def _names(gpus: Sequence[int]) -> str:
    return ", ".join(f"sm_{gpu}" for gpu in gpus)
