"""A row of a plan: one request, and what is to be done for it or has been."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from packaging.utils import canonicalize_name

from wheelfactory.indexes import IndexFile
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.matrix import Request

Status = Literal[
    "to build", "built", "in wheelhouse", "on index", "skipped", "failed", "public", "local", "left"
]
"""The last three are a project's: a public wheel, an editable folder, and `build = false`."""


@dataclass(frozen=True)
class Price:
    """What compiling costs with an empty cache. Downloads and verification come on top."""

    seconds: float  # On this machine.
    peak: int  # Bytes of memory that its largest file needs.


@dataclass(frozen=True)
class PlanRow:
    """One row of a plan, and later of a run's result."""

    request: Request
    status: Status
    build: Build | None = None
    wheel: Path | None = None  # For "on index", only the name.
    reason: str = ""
    exit_code: int = 0
    seconds: float = 0
    counts: dict[str, int] | None = None
    log: Path | None = None
    needs: tuple[str, ...] = ()  # The keys of the rows whose wheels it needs, directly or not.
    why: str = ""  # For a project: why the package comes from there.
    first_use: str = ""  # For a project: what the package compiles when it runs.
    supersedes: str = ""  # The name of an earlier wheel that does not count. `reason` says why.
    price: Price | None = None  # Of a row that is to be built, if it is known.
    required_by: str = ""  # If it was not asked for itself: the package that requires it.
    file: IndexFile | None = None  # The wheel on the index, if no `build` leads to it.
    found_digest: str = ""  # Of a wheel that no `build` leads to.

    @property
    def distribution(self) -> str:
        """The package's name. Without a build, it is the one that the request starts with."""
        if self.build:
            return self.build.distribution
        return canonicalize_name(re.split(r"[^\w.-]", self.request.package)[0])

    @property
    def digest(self) -> str:
        """What stands for its wheel among the inputs of a package that is built against it."""
        return self.build.provenance.digest if self.build else self.found_digest

    @property
    def title(self) -> str:
        return self.build.title if self.build else self.request.title

    @property
    def key(self) -> str:
        """A key that rows share if they are one wheel."""
        return self.build.slug if self.build else f"{self.title} {self.reason}"

    def to_json(self) -> dict[str, Any]:
        build = self.build
        return {
            "package": build.recipe.name if build else self.request.package,
            "title": self.title,
            "status": self.status,
            "wheel": self.wheel and str(self.wheel),
            "expected": build and build.expected_name,
            "digest": build and build.provenance.digest,
            "commit": build and build.provenance.source.commit,
            "target": build and build.target.model_dump(mode="json"),
            "reason": self.reason,
            "why": self.why,
            "first_use": self.first_use or None,
            "supersedes": self.supersedes or None,
            "price": self.price and {"seconds": round(self.price.seconds), "peak": self.price.peak},
            "seconds": round(self.seconds, 1),
            "compiler_cache": self.counts,
            "log": self.log and str(self.log),
        }
