"""Check 7, on a GPU: the kernels load, and the recipe's script and the `test-command` pass."""

import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from subprocess import CompletedProcess

from wheelfactory.cache import Cache
from wheelfactory.errors import CommandError, WheelfactoryError
from wheelfactory.wheels.attestation.report import (
    NOTHING_TO_TEST,
    ON_THE_CPU,
    SMOKE_TEST,
    Check,
    CheckFinding,
    GpuResult,
    fault,
    judged,
)
from wheelfactory.wheels.reading import layout
from wheelfactory.wheels.reading.binaries import gpu_code_of
from wheelfactory.wheels.verification.checks import kernels
from wheelfactory.wheels.verification.checks.kernels import CannotTest
from wheelfactory.wheels.verification.runtime import Runtime
from wheelfactory.wheels.verification.subject import Subject

SCRIPT_SECONDS, COMMAND_SECONDS = 900, 3 * 3600
SKIPPED = 77  # The exit code of a test that has nothing to try, as for automake and meson.
NO_SUCH_COMMAND = 127
STARTED = "wheelfactory: the smoke test starts"
LAUNCHER = f"import runpy, sys; print({STARTED!r}, flush=True); "
LAUNCHER += "runpy.run_path(sys.argv.pop(), run_name='__main__')"
# Another job may have the GPU. A failure for that reason must not be held against the wheel.
GPU_IS_UNUSABLE = re.compile(
    r"CUDA (?:error: )?out of memory|busy or unavailable|driver version is insufficient"
    r"|driver on your system is too old|No CUDA GPUs are available"
)
LACKS = "the environment lacks"
LACKS_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'\s*$")


def needs_gpu(subject: Subject) -> bool:
    has_cuda = subject.binaries and subject.target.cuda
    return bool(subject.expect.smoke_test or gpu_code_of(subject.binaries) or has_cuda)


def obstacle(subject: Subject, gpus: Sequence[int]) -> Check | None:
    """Why the test cannot be run on these GPUs, if it cannot."""
    code = gpu_code_of(subject.binaries)
    if not code and not subject.expect.has_own_test:
        if needs_gpu(subject):
            return not_run(NOTHING_TO_TEST)
        return Check(name=SMOKE_TEST, status="not applicable", summary="no use of a GPU")
    if not needs_gpu(subject):
        return None
    if subject.target.is_foreign:
        return not_run(f"it needs an {subject.target.machine} machine with a GPU")
    if not gpus:
        return not_run("no GPU here; run `wheelfactory verify --gpu` where there is one")
    if code and not all(code.serves(gpu, subject.target.gpu_archs) for gpu in gpus):
        return not_run(f"it has no code for this machine's {_names(gpus)} ({code})")
    return None


def check(
    subject: Subject, runtime: Runtime, folder: Path, gpus: Sequence[int], cache: Cache
) -> Check:
    """Run the test. `folder` must be readable in the runtime.

    A verdict from a GPU is a GpuResult. So is a test that found nothing to try there.
    """
    test = _Test(subject, runtime, folder, cache)
    try:
        loaded = kernels.load(subject, runtime, folder)
        if loaded:
            gpus = loaded.gpus
            test.findings += loaded.findings
        if subject.expect.smoke_test:
            test.run_script(subject.expect.smoke_test)
        if subject.expect.test_command:
            test.run_command(subject.expect.test_command)
    except CannotTest as error:
        if not needs_gpu(subject):  # No later run on a GPU would show it.
            return judged(SMOKE_TEST, [_cannot_start(str(error))], ON_THE_CPU)
        return not_run(str(error))
    except CommandError as error:  # It took too long.
        loaded = None
        test.findings.append(_failure("the test", error.cause))

    if not needs_gpu(subject):
        return judged(SMOKE_TEST, test.findings, ON_THE_CPU)
    details = [loaded.summary, *test.skipped] if loaded else test.skipped
    result = judged(SMOKE_TEST, test.findings, "; ".join([f"on {_names(gpus)}", *details]))
    if result.status == "passed" and test.skipped and not test.has_passed:
        result = result.model_copy(update={"status": "not run"})
    return GpuResult.of(result, gpus)


class _Test:
    """Runs the wheel's own tests, and collects what they show."""

    def __init__(self, subject: Subject, runtime: Runtime, folder: Path, cache: Cache) -> None:
        self.subject, self.runtime, self.folder, self.cache = subject, runtime, folder, cache
        self.findings: list[CheckFinding] = []
        self.skipped: list[str] = []  # What each test said that had nothing to try.
        self.has_passed = False

    def run_script(self, text: str) -> None:
        script = self.folder / "smoke_test.py"
        script.write_text(text, encoding="utf-8")
        done = self.runtime.python("-c", LAUNCHER, script, timeout=SCRIPT_SECONDS)
        if STARTED not in done.stdout:
            raise CannotTest(f"the GPU cannot be reached from the environment: {_last_lines(done)}")
        if done.returncode and (lacking := LACKS_MODULE.search(done.stderr)):
            raise CannotTest(f"{LACKS} {lacking[1]}, which the test imports")
        self._judge("the smoke test", done)

    def run_command(self, command: str) -> None:
        if "{source}" in command:
            command = command.replace("{source}", shlex.quote(str(self._copy_source(command))))
        # The folder of a virtual environment's Python has its other commands too.
        script = f"PATH={shlex.quote(str(self.runtime.executable.parent))}:$PATH\n{command}"
        done = self.runtime.run(["/bin/sh", "-c", script], COMMAND_SECONDS)
        if done.returncode == NO_SUCH_COMMAND:
            raise CannotTest(f"`test-command` cannot start: {_last_lines(done)}")
        self._judge("`test-command`", done)

    def _copy_source(self, command: str) -> Path:
        """Copy the source without the package itself, which a test would import in its place."""
        from wheelfactory.sources.tree import source_tree  # Few tests need it, and it is slow.

        made = self.subject.wheel.provenance
        assert made  # Only provenance holds a command.
        try:
            tree, _ = source_tree(made.source, self.cache, skip_submodules=["*"])
        except WheelfactoryError as error:
            raise CannotTest(f"the source for `test-command` is missing: {error.cause}") from None
        installed = layout.top_level_names(self.subject.wheel)
        hidden = {name for name in installed if f"/{name}" not in command}
        places = {tree, tree / "src", tree / made.subdirectory, tree / made.subdirectory / "src"}

        def left_out(folder: str, names: list[str]) -> set[str]:
            return hidden.intersection(names) if Path(folder) in places else set()

        copy = self.runtime.sandbox.folder / "source"
        shutil.copytree(tree, copy, symlinks=True, ignore=left_out)
        return self.runtime.sandbox.writable("source")

    def _judge(self, name: str, done: CompletedProcess[str]) -> None:
        if done.returncode == SKIPPED:
            self.skipped.append(_last_lines(done, 1) or f"{name} has nothing to try")
        elif not done.returncode:
            self.has_passed = True
        elif found := GPU_IS_UNUSABLE.search(done.stdout + done.stderr):
            raise CannotTest(f"the GPU cannot be used now: {found[0]}")
        else:
            self.findings.append(
                _failure(name, f"exit code {done.returncode}\n{_last_lines(done)}")
            )


def lacks_packages(test: Check) -> bool:
    """Whether the test could not be run for want of a package, which another environment has."""
    return test.status == "not run" and test.summary.startswith(LACKS)


def not_run(why: str) -> Check:
    return Check(name=SMOKE_TEST, status="not run", summary=why)


def _failure(name: str, said: str) -> CheckFinding:
    cause = "a kernel or another part of the package is wrong, or missing for this GPU"
    return fault(f"{name} failed: {said}", cause, "Correct the source, or the test.")


def _cannot_start(why: str) -> CheckFinding:
    return fault(why, "the test needs something more", "Name its packages in `test-requires`.")


def _last_lines(done: CompletedProcess[str], count: int = 12) -> str:
    said = done.stdout.replace(STARTED, "") + done.stderr
    return "\n".join(said.strip().splitlines()[-count:])


def _names(gpus: Sequence[int]) -> str:
    return ", ".join(f"sm_{gpu}" for gpu in gpus)
