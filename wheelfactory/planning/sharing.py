"""One wheel for several rows of a matrix.

An abi3 wheel serves later Pythons, and one that uses only torch's stable ABI serves later torches.
The oldest is built. Only its finished wheel shows whether it serves the others.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from wheelfactory.indexes import open_index
from wheelfactory.planning.build_files import BuildFiles
from wheelfactory.planning.existing import Existing, Finder
from wheelfactory.spec.build import Build
from wheelfactory.spec.options import IndexOptions, RunOptions
from wheelfactory.wheels import stable_abi
from wheelfactory.wheels.archive import read_wheel
from wheelfactory.wheels.statement import read_statement
from wheelfactory.wheels.wheelhouse import admit


def torch_version(build: Build) -> Version:
    torch = build.target.framework("torch")
    return Version(torch.version if torch else "0")


def for_oldest_torch(build: Build, others: Sequence[Build]) -> Build | None:
    """The one of `others` that is the same build but for an older torch, if there is one."""
    older = [each for each in others if torch_version(each) < torch_version(build)]
    alike = [each for each in older if _but_for_torch(each) == _but_for_torch(build)]
    return min(alike, key=torch_version, default=None)


@functools.cache
def may_be_stable(tree: Path) -> bool:
    """Whether the oldest torch's wheel is worth waiting for. A wrong guess only costs time."""
    return BuildFiles.read(tree).mentions(stable_abi.SIGNS_IN_SOURCE)


def stable_wheel(oldest: Build, finder: Finder) -> Existing | None:
    """That build's wheel, if it exists and serves later torches."""
    found = finder.find(oldest)
    if found and found.file and found.file.stable_abi:
        return None if found.file.yanked or found.file.failed else found
    if found and found.path and stable_abi.is_declared(read_wheel(found.path)):
        return found
    return None


def was_verified_for(build: Build, found: Existing, finder: Finder) -> bool:
    statement = finder.statement(found)
    return bool(statement and statement.covers(build.target))


def in_the_wheelhouse(
    found: Existing, run_options: RunOptions, index_options: IndexOptions
) -> Path | None:
    """A published wheel is fetched, so that it can be verified beside another torch."""
    if not found.file:
        return found.path
    with run_options.cache.scratch() as folder:
        wheel = open_index(None, index_options).download(found.file, folder)
        statement = read_statement(wheel)
        if not statement or not statement.passed:  # Some registries keep none.
            return None
        return admit(wheel, statement, run_options.out, statement.run)


def _but_for_torch(build: Build) -> object:
    """All that goes into a wheel, but the version of torch and the revision."""
    others = tuple(each for each in build.target.frameworks if each.name != "torch")
    target = build.target.model_copy(update={"frameworks": others})
    return build.updated(target=target, digest="", revision=0).provenance, build.config
