"""What a run leaves in the wheelhouse beside its wheels: summary.json, summary.md and badges."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wheelfactory import __version__, files
from wheelfactory.ci.badge import badge
from wheelfactory.errors import WheelfactoryError
from wheelfactory.planning.plan import Item
from wheelfactory.planning.source import find_package
from wheelfactory.process import redact
from wheelfactory.spec.settings import Settings

RUN_VARIABLES = ("GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_ID", "BUILD_ID")
GOOD = ("built", "in wheelhouse", "on index", "skipped")


def ci_run_id() -> str | None:
    return next(filter(None, map(os.environ.get, RUN_VARIABLES)), None)


class Summary:
    """Says "failed" from the start, so that it is true however the run ends."""

    def __init__(self, settings: Settings) -> None:
        self.items: list[Item] = []
        self.published: dict[str, Any] | None = None
        self._settings = settings
        self._started = time.time()
        self._error: str | None = "the run did not finish"

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Write the outcome of the block. Outside CI, a mistyped command makes no wheelhouse."""
        try:
            yield
        except BaseException as error:
            self._error = redact(str(error)) or "interrupted"
            if self.items or self._settings.out.exists() or ci_run_id():
                with contextlib.suppress(OSError):  # The first error is the one to report.
                    self._finish()
            raise
        self._error = None
        self._finish()

    def write(self) -> None:
        out = files.output_folder(self._settings.out)
        document = self.to_json()
        files.write(out / "summary.json", json.dumps(document, indent=2, default=str) + "\n")
        files.write(out / "summary.md", markdown(document))
        for name, passing in self._packages().items():
            files.write(out / "badges" / f"{name}.svg", badge(name, passing))

    def to_json(self) -> dict[str, Any]:
        good = all(item.status in GOOD for item in self.items)
        return {
            "format": 1,
            "ok": good and not self._error and (not self.published or self.published["ok"]),
            "error": self._error,
            "ci_run": ci_run_id(),
            "wheelfactory": __version__,
            "started": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._started)),
            "seconds": round(time.time() - self._started, 1),
            "builds": [json.loads(redact(json.dumps(i.to_json(), indent=0))) for i in self.items],
            **({"published": self.published} if self.published else {}),
        }

    def _finish(self) -> None:
        self.write()
        if page := os.environ.get("GITHUB_STEP_SUMMARY"):
            with open(page, "a", encoding="utf-8") as file:
                file.write(markdown(self.to_json()))

    def _packages(self) -> dict[str, bool]:
        """Whether each package has all its wheels. Without a plan, none of them has."""
        settings = self._settings
        if not self.items:
            extras = settings.include * (settings.origins.get("packages") != "command line")
            words = [word for each in (settings, *extras) for word in each.packages]
            return {name: False for word in words if (name := _badge_name(word, settings))}
        verdicts: dict[str, bool] = {}
        names = {
            word: _badge_name(word, settings) for word in {i.request.package for i in self.items}
        }
        for item in self.items:
            if item.status != "skipped" and (name := names[item.request.package]):
                verdicts[name] = verdicts.get(name, True) and item.status in GOOD
        return verdicts


def _badge_name(word: str, settings: Settings) -> str:
    """Known without the source, so that a failed fetch turns the same badge red."""
    try:
        package = find_package(word, settings, None)
    except WheelfactoryError:
        name = word  # Only the manifest knows it, or its recipe is broken.
    else:
        name = Path(package.location).resolve().name if package.location else package.name
    return re.sub(r"[^\w.-]+", "-", redact(name).removesuffix(".git")).strip(".-")[:100]


def markdown(document: dict[str, Any]) -> str:
    run = f", CI run {_text(document['ci_run'])}" if document["ci_run"] else ""
    lines = [f"## wheelfactory: {'passed' if document['ok'] else 'failed'}", ""]
    lines += [f"Started {document['started']}, {document['seconds']:.0f} s{run}.", ""]
    if document["builds"]:
        lines += ["| Build | Status | Wheel | Seconds | Cache hits | Misses |", "| --- " * 6 + "|"]
        lines += [*map(_row, document["builds"]), ""]
    problems = {
        row["title"]: row["reason"] for row in document["builds"] if row["status"] == "failed"
    }
    for wheel in document.get("published", {}).get("wheels", ()):
        lines.append(f"- {_text(wheel['status'])}: {_text(wheel['filename'])}")
        problems[wheel["filename"]] = wheel["error"]
    for title, text in {"The run": document["error"], **problems}.items():
        if text:  # Indented, so that nothing in it is read as Markdown.
            lines += ["", f"### {_text(title)}", "", *(f"    {each}" for each in text.splitlines())]
    return "\n".join(lines).rstrip() + "\n\n"


def _row(build: dict[str, Any]) -> str:
    counts, status = build["compiler_cache"] or {}, build["status"]
    detail = Path(build["wheel"]).name if build["wheel"] else build["reason"].partition("\n")[0]
    cells = [build["title"], "not built" if status == "to build" else status, detail]
    cells += [round(build["seconds"]) or "", counts.get("hits", ""), counts.get("misses", "")]
    return f"| {' | '.join(map(_text, cells))} |"


def _text(value: object) -> str:
    plain = " ".join(str(value).split())
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)
