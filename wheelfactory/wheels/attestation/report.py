"""The results of verification."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import Literal, Self

from wheelfactory.errors import CheckError
from wheelfactory.spec.builds.provenance import CHECKS as CHECKS
from wheelfactory.spec.builds.provenance import SMOKE_TEST as SMOKE_TEST
from wheelfactory.spec.documents import Model
from wheelfactory.spec.targets.target import Target

MAX_LISTED = 5

Status = Literal["passed", "failed", "waived", "not run", "not applicable"]
ON_THE_CPU = "on the CPU"  # The summary of a `test-command` that needs no GPU.
NOTHING_TO_TEST = "the wheel has no kernels to load, and no test of its own"


class FailedChecks(CheckError):
    """A wheel that was just built did not pass."""

    checks: tuple[str, ...] = ()  # The names of those that stand in its way.
    fixes: tuple[str, ...] = ()  # What their findings advise.


class CheckFinding(Model):
    """What is wrong, the likely cause and the fix. A warning does not fail its check."""

    what: str
    cause: str
    fix: str
    warning: bool = False

    def __str__(self) -> str:
        return f"{self.what}\n  likely cause: {self.cause}\n  fix: {self.fix}"


class Check(Model):
    name: str
    status: Status
    summary: str = ""
    findings: tuple[CheckFinding, ...] = ()

    @property
    def blocks(self) -> bool:
        """Whether it keeps a wheel from passing. The smoke test alone may be left to run."""
        return self.status == "failed" or (self.status == "not run" and self.name != SMOKE_TEST)


class GpuResult(Check):
    """The smoke test on one kind of machine. It is "not run" if it found nothing to try."""

    gpus: tuple[int, ...]
    at: str = ""

    @classmethod
    def of(cls, check: Check, gpus: Iterable[int]) -> "GpuResult":
        return cls(**dict(check), gpus=tuple(gpus), at=datetime.now(UTC).isoformat())


class Report(Model):
    """What the checks found in the file with this name and hash."""

    wheel: str
    sha256: str
    target: Target | None = None
    also_verified: tuple[Target, ...] = ()  # Other targets that it was loaded and imported on.
    emulated: bool = False  # Whether its code ran under an emulator.
    beside: tuple[str, ...] = ()  # What it imports without requiring it, as a project had it.
    checks: tuple[Check, ...] = ()
    on_gpus: tuple[GpuResult, ...] = ()  # The smoke test in `checks` sums these up.

    def check(self, name: str) -> Check:
        missing = Check(name=name, status="not run")
        return next((check for check in self.checks if check.name == name), missing)

    @property
    def passed(self) -> bool:
        """Whether no check failed, and none but the smoke test was left to run."""
        return not self._blocking

    def covers(self, target: Target) -> bool:
        """Whether the wheel was loaded and imported on that Python, beside those frameworks."""
        if not self.target:
            return True
        tried = (self.target, *self.also_verified)
        return any((each.python, each.channel) == (target.python, target.channel) for each in tried)

    @property
    def gpu_passed(self) -> bool:
        test = self.check(SMOKE_TEST)
        return test.status == "passed" and test.summary != ON_THE_CPU

    @property
    def can_run_on_a_gpu(self) -> bool:
        """Whether it has kernels or a test, as far as its checks have shown."""
        test = self.check(SMOKE_TEST)
        return test.status != "not applicable" and test.summary not in (ON_THE_CPU, NOTHING_TO_TEST)

    @property
    def gpu_results(self) -> tuple[GpuResult, ...]:
        """The last result on each kind of GPU."""
        test = self.check(SMOKE_TEST)
        if self.on_gpus or test.status == "not run" or not self.can_run_on_a_gpu:
            return self.on_gpus
        # A statement of release 0.1 has one result, which names its GPUs in the summary.
        gpus = tuple(map(int, re.findall(r"sm_(\d+)", test.summary)))
        return (GpuResult(**dict(test), gpus=gpus),)

    @property
    def tested_gpus(self) -> set[int]:
        return {gpu for result in self.gpu_results for gpu in result.gpus}

    def with_smoke_test(self, test: Check) -> Self:
        """Return the report with this run of the smoke test, beside those on other GPUs."""
        if isinstance(test, GpuResult):
            return self.with_gpu_results([test])
        others = (each for each in self.checks if each.name != SMOKE_TEST)
        return self.model_copy(update={"checks": (*others, test), "on_gpus": self.gpu_results})

    def with_gpu_results(self, more: Iterable[GpuResult]) -> Self:
        """Add results. Only a later one on the same GPUs replaces one, so no failure is hidden."""
        results: list[GpuResult] = []
        for new in sorted([*more, *self.gpu_results], key=lambda each: each.at):
            results = [old for old in results if not {*old.gpus} <= {*new.gpus}] + [new]
        if not results:
            return self
        results.sort(key=lambda each: each.gpus)
        worst_first: tuple[Status, ...] = ("failed", "waived", "passed", "not run")
        status = min((each.status for each in results), key=worst_first.index)
        deciding = [each for each in results if each.status == status]
        summary = "; ".join(each.summary for each in deciding)
        findings = tuple(finding for each in deciding for finding in each.findings)
        test = Check(name=SMOKE_TEST, status=status, summary=summary, findings=findings)
        others = (each for each in self.checks if each.name != SMOKE_TEST)
        return self.model_copy(update={"checks": (*others, test), "on_gpus": tuple(results)})

    @property
    def failures(self) -> str:
        """Why the wheel did not pass, for people."""
        found = [
            f"{check.name}: {finding}"
            for check in self._blocking
            for finding in check.findings
            if not finding.warning
        ]
        return "\n".join(found or [f"{c.name}: {c.status}. {c.summary}" for c in self._blocking])

    @property
    def warnings(self) -> list[str]:
        found = [f"{c.name}: {each}" for c in self.checks for each in c.findings if each.warning]
        return [*found, *(f"{name}: the check did not pass, and is waived" for name in self.waived)]

    @property
    def waived(self) -> list[str]:
        return [check.name for check in self.checks if check.status == "waived"]

    def require_passed(self) -> None:
        """Raise FailedChecks unless the wheel passed."""
        if self.passed:
            return
        error = FailedChecks(f"the wheel failed verification:\n{self.failures}")
        error.checks = tuple(check.name for check in self._blocking)
        findings = [each for check in self._blocking for each in check.findings]
        error.fixes = tuple(each.fix for each in findings if not each.warning)
        raise error

    @property
    def _blocking(self) -> list[Check]:
        return [check for check in map(self.check, CHECKS) if check.blocks]


def fault(what: str, cause: str, fix: str, *, warning: bool = False) -> CheckFinding:
    return CheckFinding(what=what, cause=cause, fix=fix, warning=warning)


def judged(name: str, findings: Iterable[CheckFinding], summary: str = "") -> Check:
    """The result of a check that ran."""
    found = tuple(dict.fromkeys(findings))
    failed = any(not finding.warning for finding in found)
    return Check(
        name=name, status="failed" if failed else "passed", summary=summary, findings=found
    )


def with_waivers(checks: Iterable[Check], names: Collection[str]) -> list[Check]:
    """Mark the named checks as waived where they did not pass. Their findings become warnings."""
    result = []
    for check in checks:
        if check.blocks and check.name in names:
            findings = tuple(each.model_copy(update={"warning": True}) for each in check.findings)
            check = check.model_copy(update={"status": "waived", "findings": findings})
        result.append(check)
    return result


def combined(first: Check, second: Check, where: str) -> Check:
    """One check on two targets, of which `where` names the second. The worse result counts."""
    worst_first: tuple[Status, ...] = ("failed", "not run", "waived", "passed", "not applicable")
    if second.status == "not applicable":
        return first
    news = [each for each in second.findings if each not in first.findings]
    placed = [each.model_copy(update={"what": f"with {where}: {each.what}"}) for each in news]
    summary = f"{first.summary}; also with {where}"
    if second.status == "not run":
        summary += f", where it was not run: {second.summary}"
    return Check(
        name=first.name,
        status=min(first.status, second.status, key=worst_first.index),
        summary=summary,
        findings=(*first.findings, *placed),
    )


def listing(items: Iterable[object], separator: str = ", ") -> str:
    """The first few items, and a count of the rest."""
    words = [str(item) for item in items]
    rest = [f"and {len(words) - MAX_LISTED} more"] if len(words) > MAX_LISTED else []
    return separator.join(words[:MAX_LISTED] + rest)
