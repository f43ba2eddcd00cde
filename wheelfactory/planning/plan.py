"""The builds of a run, and what is already there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from packaging.version import Version

from wheelfactory.errors import InputError, WheelfactoryError
from wheelfactory.indexes import Index, open_index
from wheelfactory.planning.resolve import Resolver
from wheelfactory.planning.target import Impossible
from wheelfactory.spec.build import Build
from wheelfactory.spec.matrix import Request, expand
from wheelfactory.spec.settings import Settings
from wheelfactory.wheels.statement import statement_path

Status = Literal["to build", "built", "in wheelhouse", "on index", "skipped", "failed"]


@dataclass(frozen=True)
class Item:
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

    @property
    def title(self) -> str:
        return self.build.title if self.build else self.request.title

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
            "seconds": round(self.seconds, 1),
            "compiler_cache": self.counts,
            "log": self.log and str(self.log),
        }


def plan(settings: Settings) -> list[Item]:
    """What cannot be built is an error when asked for alone, and a row in a matrix."""
    requests, resolver = expand(settings), Resolver(settings)
    for request in requests:
        resolver.package(request)  # A misspelt name stops the whole run, before any of it starts.
    index = open_index(None, settings) if settings.to or len(settings.indexes) < 2 else None
    items: dict[str, Item] = {}
    for request in requests:
        for item in _resolved(request, resolver, alone=len(requests) == 1):
            key = item.build.slug if item.build else f"{item.title} {item.reason}"
            if key not in items:
                items[key] = _located(item, settings, index)
    if all(item.status == "skipped" for item in items.values()):
        reasons = dict.fromkeys(item.reason for item in items.values())
        raise InputError("no combination can be built: " + "; ".join(reasons))
    return list(items.values())


def _resolved(
    request: Request, resolver: Resolver, alone: bool, path: tuple[str, ...] = ()
) -> Iterator[Item]:
    try:
        for variants in resolver.variant_sets(request):
            build = resolver.resolve(request, variants)
            if build.recipe.name in path:
                raise InputError(
                    f"recipes need one another: {', '.join(path)}", "Break the circle."
                )
            for name in build.config.needs:
                yield from _resolved(
                    _sibling(name, request, build), resolver, alone, (*path, build.recipe.name)
                )
            yield Item(request, "to build", build)
    except WheelfactoryError as error:
        if alone:
            raise
        if isinstance(error, Impossible):
            yield Item(request, "skipped", reason=error.cause)
        else:
            yield Item(request, "failed", reason=str(error), exit_code=error.exit_code)


def _sibling(name: str, request: Request, build: Build) -> Request:
    """A requirement that we build: its default source, for the same target."""
    own = {"githash": None, "ref": None, "version": None, "source": None, "revision": 0}
    settings = request.settings.model_copy(
        update={**own, "packages": (name,), "patch": (), "option": {}, "framework": ()}
    )
    versions = {each.name: each.version for each in build.target.frameworks}
    return replace(
        request,
        settings=settings,
        package=name,
        cuda=build.target.cuda,
        torch=versions.get("torch"),
        jax=versions.get("jax"),
    )


def in_wheelhouse(build: Build, folder: Path) -> Path | None:
    wheels = (path for path in sorted(folder.glob("*.whl")) if build.is_made_by(path))
    return next((path for path in wheels if statement_path(path).exists()), None)


def _located(item: Item, settings: Settings, index: Index | None) -> Item:
    if not (build := item.build):
        return item
    if wheel := in_wheelhouse(build, settings.out):
        return replace(item, status="in wheelhouse", wheel=wheel)
    channel = build.target.channel
    if index and not (settings.offline and not index.simple_url(channel).startswith("file:")):
        for file in index.files(build.distribution, channel):
            if build.is_made_by(file.filename):
                note = "yanked: --revision supersedes it" if file.yanked else ""
                return replace(item, status="on index", wheel=Path(file.filename), reason=note)
    return item


def in_order(items: list[Item]) -> list[Item]:
    """Those to build: requirements first, and of a family the oldest Python first."""
    builds = [(item, item.build) for item in items if item.build and item.status == "to build"]
    families = list(dict.fromkeys(build.family for _, build in builds))
    builds.sort(
        key=lambda pair: (families.index(pair[1].family), Version(pair[1].target.python_version))
    )
    return [item for item, _ in builds]
