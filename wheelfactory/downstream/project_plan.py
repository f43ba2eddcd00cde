"""`build -r`: the plan of all that a project needs built, for each target."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfactory.downstream.project_environment import Environments, refuse_unused
from wheelfactory.downstream.supplier import Origin, Row, Supplier, open_supplier
from wheelfactory.environments.frameworks import Impossible
from wheelfactory.errors import InputError
from wheelfactory.planning.plan import plan_requests
from wheelfactory.planning.rows import PlanRow, Status
from wheelfactory.project import Kind, Package, Resolution
from wheelfactory.project.resolving import with_needs
from wheelfactory.project.sdists import request_at, request_for
from wheelfactory.spec.matrix import Request, is_excluded
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import FRAMEWORK_PACKAGES, Target

log = logging.getLogger(__name__)


def plan_project(settings: Settings) -> list[PlanRow]:
    """A row for each package and target, also for those that need no build.

    A target that the project is not for is an error when asked for alone, and a row in a matrix.
    """
    supplier = replace(open_supplier(settings), for_building=True)
    environments = Environments(supplier)
    cells = environments.cells()
    items: dict[str, PlanRow] = {}
    for cell in cells:
        try:
            resolution, environment = environments.resolve_cell(cell)
        except Impossible as error:
            if len(cells) == 1:
                raise
            items[cell.title] = PlanRow(cell, "skipped", reason=error.cause)
            continue
        rows, _ = supplier.rows(resolution, environment)
        refuse_unused(supplier, rows)
        for item in plan_rows(supplier, resolution, rows):
            items.setdefault(item.key, item)  # A pure wheel may serve several targets.
    if items and all(item.status == "skipped" for item in items.values()):
        reasons = dict.fromkeys(item.reason for item in items.values())
        raise InputError("no combination can be built: " + "; ".join(reasons))
    return list(items.values())


def plan_rows(supplier: Supplier, resolution: Resolution, rows: Sequence[Row]) -> list[PlanRow]:
    """Those that need no build first, then the builds in the order of their dependencies."""
    target, settings = resolution.target, _with_torch_index(supplier.settings, resolution)
    builds = {
        row.package.name: row
        for row in rows
        if row.origin is Origin.BUILD and _has_source(row.package)
    }
    items = [_unbuilt(row, target, settings) for row in rows if row.package.name not in builds]
    if len(builds) > 1:
        resolution = with_needs(resolution, supplier.project, builds, settings)
    needs = {each.name: each.needs or () for each in resolution.packages}
    locked = tuple(_as_constraints(rows, supplier.project.overridden_names))
    requests = []
    reasons = {}
    for name, row in builds.items():
        request = request_for(row.package, supplier.project, target, settings)
        by_name = replace(request, package=name)
        if is_excluded(by_name):
            items.append(
                PlanRow(by_name, "skipped", reason="an [[exclude]] matches it", why=row.why)
            )
            continue
        with_options = replace(request.options, option=supplier.options_of(name))
        needed = tuple(each for each in _reachable(name, needs) if each in builds)
        requests.append(replace(request, options=with_options, needs=needed, locked=locked))
        reasons[request.package] = row.why
    for item in plan_requests(requests, settings.run_options, settings.index_options):
        why = reasons.get(item.request.package, "a recipe needs it")
        items.append(_held_to(resolution, replace(item, why=why)))
    return items


def _has_source(package: Package) -> bool:
    """A name and a version are not one: on another index they may mean a stranger's package."""
    return package.kind is not Kind.INDEX or package.sdist is not None


def _unbuilt(row: Row, target: Target, settings: Settings) -> PlanRow:
    package = row.package
    title = f"{package.name}=={package.version}" if package.version else package.name
    request = request_at(title, target, settings)
    if row.origin is Origin.OURS and row.file:
        return PlanRow(request, "on index", wheel=Path(row.file.filename), why=row.why)
    if row.origin is Origin.BUILD:
        reason = (
            f"our index has {package.name} only for other targets, and not from a source that "
            f"can be fetched again.\nBuild it by its path, or write `{package.name} @ URL`."
        )
        return PlanRow(request, "failed", reason=reason, exit_code=1, why=row.why)
    # Without a target in its title, one row stands for the whole matrix.
    status: Status = "local" if row.origin is Origin.LOCAL else "public"
    return PlanRow(Request(settings.build_options, title), status, why=row.why)


def _as_constraints(rows: Sequence[Row], overridden: set[str]) -> Iterator[str]:
    """The wheels that exist, so that builds and their checks use the project's versions."""
    for row in rows:
        if row.package.name in overridden:  # A package may refuse that version.
            continue
        if row.package.name in FRAMEWORK_PACKAGES.values() or not row.file:
            continue
        if row.origin is Origin.PUBLIC:
            yield row.package.requirement
        else:
            yield f"{row.package.name} @ {row.file.hashed_url}"


def _reachable(name: str, needs: dict[str, tuple[str, ...]]) -> list[str]:
    """All that a package depends on, directly or not."""
    found: set[str] = set()
    todo = [name]
    while todo:
        new = {str(canonicalize_name(each)) for each in needs.get(todo.pop(), ())} - found
        found |= new
        todo += new
    return sorted(found - {name})


def _with_torch_index(settings: Settings, resolution: Resolution) -> Settings:
    """A torch such as 2.11.0+cu128 is fetched for builds from where the project takes it."""
    torch = resolution.target.framework("torch")
    if settings.torch_index or not torch or not torch.variant:
        return settings
    for package in resolution.packages:
        if package.name == torch.package and package.index:
            # A lock that names no index leaves only the folder that the files are in.
            index = package.index.removesuffix(f"/{package.name}")
            return settings.model_copy(update={"torch_index": index})
    return settings


def _held_to(resolution: Resolution, item: PlanRow) -> PlanRow:
    """Refuse now a wheel that would not load beside the project's own framework."""
    if not item.build or not (resolution.no_cuda and item.build.target.cuda):
        return item
    reason = (
        f"{item.build.distribution} needs CUDA, and the project's torch is a CPU build.\n"
        "Give the project a torch with CUDA."
    )
    return replace(item, status="failed", reason=reason, exit_code=InputError.exit_code)
