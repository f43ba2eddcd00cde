"""Try a manifest's [dependencies]: make a wheel of each, and import it beside its lock."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelfactory import runner
from wheelfactory.pinning.lock import Kept, ResolvedLock, resolve_locks
from wheelfactory.planning.plan import plan_requests
from wheelfactory.planning.rows import PlanRow
from wheelfactory.project import Kind, Resolution
from wheelfactory.project.sdists import request_for
from wheelfactory.spec.locks import MAIN, read_locks
from wheelfactory.spec.manifest import Manifest, canonical
from wheelfactory.spec.settings import Settings
from wheelfactory.wheels.statement import statement_path

log = logging.getLogger(__name__)


def try_dependencies(manifest: Manifest, settings: Settings, folder: Path) -> Iterator[PlanRow]:
    """Build the dependencies for every target of the locks, and yield the rows that fail.

    `settings.out` has the wheels of the manifest's sources, which a dependency may need. The
    wheels that are made here go to a folder under `folder`, since nobody is to publish them.
    """
    resolved = resolve_locks(manifest, settings, Kept(read_locks(manifest.folder)))
    for lock in [each for each in resolved if each.name != MAIN] or resolved:
        for resolution in lock.resolutions:
            target = resolution.target
            if target.is_foreign and not all(each.target.is_foreign for each in lock.resolutions):
                continue
            log.info("trying the dependencies with %s, on Python %s", lock.name, target.python)
            out = folder / f"{Path(lock.name).stem}-{target.python_tag}-{target.machine}"
            link_wheels(settings.out, out)
            items = _build(manifest, lock, resolution, _for_dependencies(settings, out))
            yield from (item for item in items if item.status in ("failed", "skipped"))


def link_wheels(wheelhouse: Path, folder: Path) -> None:
    """Have a build into `folder` find the wheelhouse's wheels, and leave the wheelhouse alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for wheel in wheelhouse.glob("*.whl"):
        for path in (wheel, statement_path(wheel)):
            if path.exists() and not (folder / path.name).exists():
                (folder / path.name).unlink(missing_ok=True)  # A link to a file that is gone.
                (folder / path.name).symlink_to(path.resolve())


def _for_dependencies(settings: Settings, out: Path) -> Settings:
    """Turn off pinned mode, as the lock lacks their build requirements, and every index."""
    alone = {"out": out, "to": str(out / "no-index"), "indexes": {}, "trust": ()}
    return settings.model_copy(update={**alone, "mode": None, "dirty": True})


def _build(
    manifest: Manifest, lock: ResolvedLock, resolution: Resolution, settings: Settings
) -> list[PlanRow]:
    packages = {each.name: each for each in resolution.packages}
    names = [name for name in map(canonical, manifest.dependencies) if name in packages]
    # A release with no wheel has to be built too, or nothing that needs it can be installed.
    unbuilt = {name for name, each in packages.items() if not each.wheels}
    needs = {name: sorted(_reachable(name, resolution) & unbuilt) for name in unbuilt}
    locked = tuple(each.requirement for each in resolution.packages if each.wheels)
    requests = []
    for name in dict.fromkeys([*names, *(each for n in names for each in needs.get(n, ()))]):
        request = request_for(packages[name], lock.project, resolution.target, settings)
        if packages[name].kind is Kind.FOLDER:  # By its path: the patches are not committed.
            request = replace(request, package=f"{name} @ {packages[name].folder}")
        requests.append(replace(request, needs=tuple(needs.get(name, ())), locked=locked))
    if not requests:
        return []
    run_options, index_options = settings.run_options, settings.index_options
    items = plan_requests(requests, run_options, index_options)
    return runner.run(items, run_options, index_options)


def _reachable(name: str, resolution: Resolution) -> set[str]:
    needs = {each.name: each.needs or () for each in resolution.packages}
    found = [name]
    for each in found:
        found += [other for other in needs.get(each, ()) if other not in found]
    return set(found[1:])
