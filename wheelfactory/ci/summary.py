"""What a run leaves in the wheelhouse beside its wheels: summary.json, summary.md and badges."""

import contextlib
import json
import os
import re
import textwrap
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wheelfactory import __version__, files
from wheelfactory.ci.badge import badge
from wheelfactory.errors import WheelfactoryError
from wheelfactory.planning.packages import find_package
from wheelfactory.planning.rows import PlanRow
from wheelfactory.urls import redact

RUN_VARIABLES = ("GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_ID", "BUILD_ID")
NOT_OURS = ("public", "local", "left")  # A project's packages that need no build.
GOOD = ("built", "in wheelhouse", "on index", "skipped", *NOT_OURS)
COLUMNS = ("Build", "Status", "Wheel", "Seconds", "Cache hits", "Misses")
CODE_INDENT = "    "  # Nothing in an indented block is read as Markdown.


def ci_run_id() -> str | None:
    return next(filter(None, map(os.environ.get, RUN_VARIABLES)), None)


class Summary:
    """A run's summary files. They say "failed" until the run has ended well."""

    def __init__(self, out: Path, project: Path, packages: Sequence[str]) -> None:
        self.items: list[PlanRow] = []
        self.published: dict[str, Any] | None = None
        self._out = out
        self._project = project
        self._asked_for = packages
        self._started = time.time()
        self._error: str | None = "the run did not finish"

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Write the outcome of the block. Outside CI, a mistyped command makes no wheelhouse."""
        try:
            yield
        except BaseException as error:
            self._error = redact(str(error)) or "interrupted"
            if self.items or self._out.exists() or ci_run_id():
                with contextlib.suppress(OSError):  # The first error is the one to report.
                    self._finish()
            raise
        self._error = None
        self._finish()

    def write(self) -> None:
        out = files.output_folder(self._out)
        document = self.to_json()
        files.write(out / "summary.json", json.dumps(document, indent=2, default=str) + "\n")
        files.write(out / "summary.md", markdown(document))
        for name, passing in self._packages().items():
            files.write(out / "badges" / f"{name}.svg", badge(name, passing))

    def to_json(self) -> dict[str, Any]:
        all_built = all(item.status in GOOD for item in self.items)
        all_published = not self.published or self.published["ok"]
        document = {
            "format": 1,
            "ok": all_built and all_published and not self._error,
            "error": self._error,
            "ci_run": ci_run_id(),
            "wheelfactory": __version__,
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._started)),
            "seconds": round(time.time() - self._started, 1),
            "builds": [_without_logins(item.to_json()) for item in self.items],
        }
        if self.published:
            document["published"] = self.published
        return document

    def _finish(self) -> None:
        self.write()
        if page := os.environ.get("GITHUB_STEP_SUMMARY"):
            with open(page, "a", encoding="utf-8") as file:
                file.write(markdown(self.to_json()))

    def _packages(self) -> dict[str, bool]:
        """Whether each package has all its wheels. Without a plan, none of them has."""
        outcomes: dict[str, list[bool]] = {}
        for item in self.items:
            if item.status not in ("skipped", *NOT_OURS):
                outcomes.setdefault(item.request.package, []).append(item.status in GOOD)
        if not self.items:
            outcomes = {word: [False] for word in self._asked_for}

        verdicts: dict[str, bool] = {}
        for word, passed in outcomes.items():
            if name := _badge_name(word, self._project):
                verdicts[name] = verdicts.get(name, True) and all(passed)
        return verdicts


def _without_logins(row: dict[str, Any]) -> Any:
    """Redact a row, with a line for each value so that no match spans two."""
    return json.loads(redact(json.dumps(row, indent=0)))


def _badge_name(word: str, project: Path) -> str:
    """Name a badge without the source, so that a failed fetch turns the same badge red."""
    try:
        package = find_package(word, project, None)
    except WheelfactoryError:
        name = word  # Only the manifest knows it, or its recipe is broken.
    else:
        name = Path(package.location).resolve().name if package.location else package.name
    return re.sub(r"[^\w.-]+", "-", redact(name).removesuffix(".git")).strip(".-")[:100]


def markdown(document: dict[str, Any]) -> str:
    """Render summary.md from the content of summary.json."""
    run = f", CI run {_text(document['ci_run'])}" if document["ci_run"] else ""
    lines = [f"## wheelfactory: {'passed' if document['ok'] else 'failed'}", ""]
    lines += [f"Started {document['started']}, {document['seconds']:.0f} s{run}.", ""]
    if builds := [each for each in document["builds"] if each["status"] not in NOT_OURS]:
        lines += [_cells(COLUMNS), _cells(["---"] * len(COLUMNS))]
        lines += [*map(_row, builds), ""]

    problems = {"The run": document["error"]}
    for build in document["builds"]:
        if build["status"] == "failed":
            problems[build["title"]] = build["reason"]
    for wheel in document.get("published", {}).get("wheels", ()):
        lines.append(f"- {_text(wheel['status'])}: {_text(wheel['filename'])}")
        problems[wheel["filename"]] = wheel["error"]
    for title, text in problems.items():
        if text:
            lines += ["", f"### {_text(title)}", "", textwrap.indent(text, CODE_INDENT)]
    return "\n".join(lines).rstrip() + "\n\n"


def _row(build: dict[str, Any]) -> str:
    counts = build["compiler_cache"] or {}
    status = "not built" if build["status"] == "to build" else build["status"]
    detail = Path(build["wheel"]).name if build["wheel"] else build["reason"].partition("\n")[0]
    seconds = round(build["seconds"]) or ""
    hits, misses = counts.get("hits", ""), counts.get("misses", "")
    return _cells([build["title"], status, detail, seconds, hits, misses])


def _cells(values: Sequence[object]) -> str:
    return f"| {' | '.join(map(_text, values))} |"


def _text(value: object) -> str:
    """Put a value on one line, and escape Markdown's signs but underscores inside words."""
    plain = " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)
