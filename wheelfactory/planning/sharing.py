"""One wheel for several rows of a matrix.

An abi3 wheel serves later Pythons, and one that uses only torch's stable ABI serves later torches.
The oldest is built. Only its finished wheel shows whether it serves the others.
"""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

from packaging.version import Version

from wheelfactory.planning.existing import ExistingWheel, WheelFinder
from wheelfactory.planning.guessing.build_files import BuildFiles
from wheelfactory.planning.rows import PlanRow
from wheelfactory.spec.builds.build import Build
from wheelfactory.wheels.abi import stable_abi
from wheelfactory.wheels.attestation.statement import read_statement
from wheelfactory.wheels.attestation.wheelhouse import admit
from wheelfactory.wheels.reading.archive import read_wheel


def torch_version(build: Build) -> Version:
    torch = build.target.framework("torch")
    return Version(torch.version if torch else "0")


@functools.cache
def may_be_stable(tree: Path) -> bool:
    """Whether the oldest torch's wheel is worth waiting for. A wrong guess only costs time."""
    return BuildFiles.read(tree).mentions(stable_abi.SIGNS_IN_SOURCE)


def stable_wheel(
    row: PlanRow,
    others: Iterable[PlanRow],
    finder: WheelFinder,
    has_wheel: Callable[[PlanRow], bool] = lambda other: True,
) -> ExistingWheel | None:
    """Find an older torch's wheel that uses the stable ABI, and so can serve `row` too.

    It is that of the oldest torch among `others`. `has_wheel` may wait for that row's build.
    """
    # `pin` prefers a torch's own wheel, so only another such wheel can supersede one.
    if not row.build or row.supersedes:
        return None
    build = row.build
    older = [
        (other, other.build)
        for other in others
        if other.build and _differs_by_older_torch(other.build, build)
    ]
    if not older:
        return None
    oldest_row, oldest = min(older, key=lambda pair: torch_version(pair[1]))
    found = finder.find(oldest) if has_wheel(oldest_row) else None
    if found and found.file and found.file.stable_abi:
        return None if found.file.yanked or found.file.failed else found
    if found and found.path and stable_abi.is_declared(read_wheel(found.path)):
        return found
    return None


def was_verified_for(build: Build, found: ExistingWheel, finder: WheelFinder) -> bool:
    statement = finder.statement(found)
    return bool(statement and statement.covers(build.target))


def in_the_wheelhouse(found: ExistingWheel, finder: WheelFinder) -> Path | None:
    """Return the wheel's path. A published one is fetched, to be verified beside another torch."""
    if not found.file:
        return found.path
    assert finder.index
    with finder.run_options.cache.scratch() as folder:
        wheel = finder.index.download(found.file, folder)
        statement = read_statement(wheel)
        if not statement or not statement.passed:  # Some registries keep none.
            return None
        return admit(wheel, statement, finder.run_options.out, statement.run)


def _differs_by_older_torch(other: Build, build: Build) -> bool:
    is_older = torch_version(other) < torch_version(build)
    return is_older and _but_for_torch(other) == _but_for_torch(build)


def _but_for_torch(build: Build) -> object:
    """All that goes into a wheel, but the version of torch and the revision."""
    others = tuple(each for each in build.target.frameworks if each.name != "torch")
    target = build.target.model_copy(update={"frameworks": others})
    expect = build.provenance.expect.model_copy(update={"built_too": ()})
    return build.updated(
        target=target, digest="", revision=0, expect=expect
    ).provenance, build.config
