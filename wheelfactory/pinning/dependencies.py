"""Try a manifest's [dependencies]: make a wheel of each, and import it beside its lock."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelfactory import runner
from wheelfactory.pinning.lock import Kept, resolve_locks
from wheelfactory.pinning.options import BumpOptions
from wheelfactory.planning.plan import plan_requests
from wheelfactory.planning.rows import PlanRow
from wheelfactory.resolve.consumers.rows import reachable
from wheelfactory.resolve.lock import Lock
from wheelfactory.resolve.packages import Kind
from wheelfactory.resolve.sources import request_for
from wheelfactory.spec.builds.build import LockedSet
from wheelfactory.spec.locks import MAIN, read_locks
from wheelfactory.spec.manifest import Manifest, canonical
from wheelfactory.spec.options import IndexOptions
from wheelfactory.wheels.attestation.statement import statement_path

log = logging.getLogger(__name__)


def try_dependencies(manifest: Manifest, options: BumpOptions, folder: Path) -> Iterator[PlanRow]:
    """Build the dependencies for every target of the locks, and yield the rows that fail.

    `options.run.out` has the wheels of the manifest's sources, which a dependency may need. The
    wheels that are made here go to a folder under `folder`, since nobody is to publish them.
    """
    resolved = resolve_locks(manifest, options, Kept(read_locks(manifest.folder)))
    for file in [each for each in resolved if each.name != MAIN] or resolved:
        for lock in file.locks:
            target = lock.target
            if target.is_foreign and not all(each.target.is_foreign for each in file.locks):
                continue
            log.info("trying the dependencies with %s, on Python %s", file.name, target.python)
            out = folder / f"{Path(file.name).stem}-{target.python_tag}-{target.machine}"
            link_wheels(options.run.out, out)
            rows = _build(manifest, lock, options, out)
            yield from (row for row in rows if row.status in ("failed", "skipped"))


def link_wheels(wheelhouse: Path, folder: Path) -> None:
    """Have a build into `folder` find the wheelhouse's wheels, and leave the wheelhouse alone."""
    folder.mkdir(parents=True, exist_ok=True)
    for wheel in wheelhouse.glob("*.whl"):
        for path in (wheel, statement_path(wheel)):
            if path.exists() and not (folder / path.name).exists():
                (folder / path.name).unlink(missing_ok=True)  # A link to a file that is gone.
                (folder / path.name).symlink_to(path.resolve())


def _build(manifest: Manifest, lock: Lock, options: BumpOptions, out: Path) -> list[PlanRow]:
    """Build with no index, and not in pinned mode: the lock lacks their build requirements."""
    build = replace(options.matrix.options, mode=None, dirty=True)
    run, indexes = replace(options.run, out=out), IndexOptions(to=str(out / "no-index"))

    packages = {each.name: each.package for each in lock.packages}
    names = [name for name in map(canonical, manifest.dependencies) if name in packages]
    # A release with no wheel has to be built too, or nothing that needs it can be installed.
    unbuilt = {name for name, each in packages.items() if not each.wheels}
    direct = {name: each.needs or () for name, each in packages.items()}
    needs = {name: [e for e in reachable(name, direct) if e in unbuilt] for name in unbuilt}
    locked = LockedSet(tuple(each.requirement for each in packages.values() if each.wheels))

    requests = []
    for name in dict.fromkeys([*names, *(each for n in names for each in needs.get(n, ()))]):
        request = request_for(packages[name], lock.project, lock.target, build)
        if packages[name].kind is Kind.FOLDER:  # By its path: the patches are not committed.
            request = replace(request, package=f"{name} @ {packages[name].folder}")
        requests.append(replace(request, needs=tuple(needs.get(name, ())), locked=locked))
    if not requests:
        return []
    return runner.run(plan_requests(requests, run, indexes), run, indexes)
