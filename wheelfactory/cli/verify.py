"""`wheelfactory verify`, and the flags and output that `adopt` shares with it."""

import argparse
import textwrap
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wheelfactory import files
from wheelfactory.cli.common import add_settings_flags, print_json, say, settings_from
from wheelfactory.errors import InputError, WheelfactoryError

if TYPE_CHECKING:
    from wheelfactory.environments.sandbox import Executor
    from wheelfactory.spec.settings import Settings
    from wheelfactory.wheels.infer import Hints
    from wheelfactory.wheels.report import Report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Verifying runs the wheel's code."
    parser.add_argument("wheels", nargs="+", type=Path, metavar="WHEEL")
    parser.add_argument("--gpu", action="store_true", help="fail unless the smoke test passes here")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    add_target_flags(parser)
    add_settings_flags(parser)


def add_target_flags(parser: argparse.ArgumentParser) -> None:
    """They describe one wheel, so they are kept apart from the settings, which span a matrix."""
    group = parser.add_argument_group("the target, where the wheel does not say or says otherwise")
    for name, example in {
        "python": "3.12",
        "cuda": "13.0",
        "torch": "2.11",
        "jax": "0.11.2",
        "glibc": "2.28",
    }.items():
        group.add_argument(f"--{name}", dest=f"for_{name}", metavar="VERSION", help=f"as {example}")
    group.add_argument(
        "--arch", dest="for_arch", metavar="LIST", help="that its kernels must cover"
    )
    group.add_argument(
        "--match", dest="for_match", metavar="IMAGE_OR_VENV", help="use its Python and framework"
    )
    group = parser.add_argument_group("what to run")
    many: dict[str, Any] = {"action": "append", "default": []}
    group.add_argument(
        "--import", dest="imports", metavar="MODULE", help="default: its extensions", **many
    )
    group.add_argument(
        "--with", dest="requires", metavar="REQUIREMENT", help="install it too", **many
    )
    group.add_argument("--find-links", type=Path, metavar="DIR", help="wheels it requires", **many)
    group.add_argument("--smoke-test", type=Path, metavar="FILE", help="a script to run on a GPU")


def run(args: argparse.Namespace) -> int:
    settings = settings_from(args)
    hints, executor = target_from(args, settings)
    results, worst = [], 0
    for wheel in args.wheels:
        try:
            report = _verify(wheel, args, settings, hints, executor)
        except WheelfactoryError as error:
            results.append(failure_as_json(wheel, error))
            worst = max(worst, error.exit_code)
            continue
        results.append(as_json(report))
        worst = max(worst, _exit_code(report, args.gpu))
        if not args.json:
            print_report(report)
    if args.json:
        print_json(results)
    return worst


def target_from(
    args: argparse.Namespace, settings: "Settings"
) -> tuple["Hints", "Executor | None"]:
    from wheelfactory.environments.probe import probe
    from wheelfactory.spec import target
    from wheelfactory.spec.archs import parse_archs
    from wheelfactory.wheels.infer import Hints

    executor = _matched(args.for_match, settings) if args.for_match else None
    versions = {"torch": args.for_torch, "jax": args.for_jax}
    if executor and any([args.for_python, *versions.values()]):
        raise InputError("--match already names the Python and framework", "Give one or the other.")
    hints = Hints(
        python=args.for_python and target.parse_python(args.for_python),
        cuda=args.for_cuda and target.parse_cuda(args.for_cuda),
        glibc=args.for_glibc and target.parse_glibc(args.for_glibc),
        frameworks=tuple(
            target.Framework(name=name, version=target.parse_version(version))
            for name, version in versions.items()
            if version
        ),
        archs=tuple(map(str, parse_archs(args.for_arch or ""))),
        imports=tuple(args.imports),
        requires=tuple(map(_requirement, args.requires)),
        smoke_test=args.smoke_test and files.read_text(args.smoke_test),
        around=executor.supplier if executor else probe(str(python_of(None))),
        match=bool(executor),
    )
    return hints, executor


def python_of(name: str | None) -> Path:
    from wheelfactory.environments import probe

    return probe.named_python(name) if name else probe.active_python()


def as_json(report: "Report") -> dict[str, Any]:
    verdict = {"passed": report.passed, "gpu-passed": report.gpu_passed}
    return {
        **report.model_dump(mode="json", include={"wheel", "sha256", "target", "checks"}),
        **verdict,
    }


def failure_as_json(wheel: Path, error: WheelfactoryError) -> dict[str, Any]:
    from wheelfactory.process import redact

    say(redact(f"error: {error}"))
    return {"wheel": wheel.name, "passed": False, "gpu-passed": False, "error": redact(str(error))}


def print_report(report: "Report") -> None:
    print(f"{report.wheel}: {'passed' if report.passed else 'FAILED'}")
    for check in report.checks:
        print(f"  {check.name:11} {check.status:14} {check.summary}".rstrip())
        for finding in check.findings:
            print(
                textwrap.indent(f"{'warning' if finding.warning else 'error'}: {finding}", "    ")
            )


def _verify(
    wheel: Path,
    args: argparse.Namespace,
    settings: "Settings",
    hints: "Hints",
    executor: "Executor | None",
) -> "Report":
    from wheelfactory.wheels import verify
    from wheelfactory.wheels.archive import read_wheel
    from wheelfactory.wheels.statement import read_statement, write_statement

    opened, statement, report = read_wheel(wheel), read_statement(wheel), None
    say(f"verifying {wheel.name}")
    if args.gpu and statement and not hints.overrides and not (executor and executor.image):
        report = verify.verify_on_gpu(statement, wheel, python_of(args.for_match), hints)
    if not report:
        _require_full_install(wheel)
        executor = executor or verify.default_executor(
            opened, settings.sandbox, settings.torch_index
        )
        links = [wheel.parent, *args.find_links]
        report = verify.verify(
            wheel, settings.cache, executor=executor, find_links=links, hints=hints
        )
    stated = opened.provenance
    if stated and (
        report.target not in (None, stated.target) or hints.overrides or hints.smoke_test
    ):
        say("not recorded: the flags hold the wheel to something other than its provenance")
        return report
    try:
        recorded = write_statement(wheel, report)
    except OSError as error:
        say(f"warning: the result cannot be recorded beside the wheel: {error.strerror}")
        return report
    return report if args.gpu else recorded


def _require_full_install(wheel: Path) -> None:
    """A GPU machine may have been given only what the smoke test needs."""
    if missing := [
        name for name in ("auditwheel", "pip", "rattler", "twine") if not find_spec(name)
    ]:
        raise InputError(
            f"{wheel.name} needs all the checks, and this Python lacks {', '.join(missing)}",
            "To run only the smoke test, keep its passing statement beside it, and use --gpu in an "
            "environment with its Python and framework. Otherwise install all of wheelfactory.",
        )


def _exit_code(report: "Report", need_gpu: bool) -> int:
    test = report.check("smoke-test")
    if need_gpu and test.status == "not run":
        say(f"error: the smoke test of {report.wheel} was not run: {test.summary}")
        return 1
    return 0 if report.passed else 1


def _matched(name: str, settings: "Settings") -> "Executor":
    from wheelfactory.environments import container, probe
    from wheelfactory.environments.sandbox import Executor

    if venv := probe.local_path(name):
        return Executor(supplies_framework=True, sandbox=settings.sandbox, venv=venv)
    choice = "auto" if settings.builder == "local" else settings.builder
    return Executor(container.require_engine(choice, f"the image {name}"), name, True)


def _requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise InputError(
            f"--with {text!r} is not a requirement", "Write it like numpy>=2."
        ) from None
