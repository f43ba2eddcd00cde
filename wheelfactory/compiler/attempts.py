"""Compile a build, and start it again for as long as what it lacks can be supplied."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.compiler.compile import BackendFailed, Compiler, Goal, UnmetRequirements
from wheelfactory.compiler.outcome import diagnosis, failures
from wheelfactory.compiler.outcome.logs import Log
from wheelfactory.compiler.setup import build_environment
from wheelfactory.compiler.setup.build_environment import BuildEnvironment
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.progress import Task
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.provenance import Additions, Provenance, Shim


@dataclass(frozen=True)
class Compiled:
    path: Path  # As `Compiler.compile` gives it. It lasts as long as the environment.
    environment: BuildEnvironment
    supplied: Additions
    shims: tuple[Shim, ...]
    # The installed headers that any compile read, by their path in site-packages. None if that is
    # not known of every compile.
    headers: frozenset[str] | None
    defines: frozenset[str]  # The value of every -D.


@contextlib.contextmanager
def compiled(
    compiler: Compiler,
    build: Build,
    tree: Path,
    executor: Executor,
    task: Task,
    out: Path,
    *,
    goal: Goal = "wheel",
) -> Iterator[Compiled]:
    """Compile, adding what the build lacks. That is remembered for the next such build.

    It is not an input of the digest: without it there would be no wheel at all.
    """
    cache = compiler.store.cache
    build = replace(build, supplied=recall(build.provenance, cache))
    log = failures.log_path(build, out)
    log.parent.mkdir(parents=True, exist_ok=True)
    project = tree / build.config.subdirectory

    while not compiler.cancelled.is_set():
        with build_environment.prepare(
            build, tree, executor, compiler.store, compiler.cores
        ) as environment:
            task.step("compile")
            try:
                path, stats = compiler.compile(build, environment, log, task, goal)
            except WheelfactoryError as error:
                with failures.keeping(build, out, environment=environment):
                    more = _remedy(error, build, environment, log, project, task)
                build = replace(build, supplied=build.supplied.plus(more))
                files.write(_notes(build.provenance, cache), build.supplied.model_dump_json())
                continue
            headers = None if stats.headers is None else frozenset(stats.headers)
            shims, defines = build.provenance.shims, frozenset(stats.defines)
            yield Compiled(path, environment, build.supplied, shims, headers, defines)
            return
    raise BuildError("interrupted")


def recall(provenance: Provenance, cache: Cache) -> Additions:
    """What an earlier build of these inputs had to be supplied with."""
    with contextlib.suppress(OSError, ValueError):
        return Additions.model_validate_json(_notes(provenance, cache).read_text())
    return Additions()


def _notes(provenance: Provenance, cache: Cache) -> Path:
    key = files.digest([provenance.planned_digest, provenance.target.python])
    return cache.folder("lookups") / f"supplied-{key[:20]}.json"


def _remedy(
    error: WheelfactoryError,
    build: Build,
    environment: BuildEnvironment,
    log_path: Path,
    project: Path,
    task: Task,
) -> Additions:
    """The packages to try again with. If there are none, raises the error to show."""
    if isinstance(error, UnmetRequirements):
        if set(error.requirements) <= set(build.supplied.requires):
            raise error
        task.say(error.cause)
        return Additions(requires=tuple(error.requirements))
    if not isinstance(error, BackendFailed):
        raise error

    log = Log.read(log_path)
    if wrong_guess := diagnosis.find_wrong_guess(log, build):
        raise wrong_guess
    lacking = diagnosis.what_to_supply(log, build, project)
    if not lacking:
        explained = environment.downloads.explain(log) or diagnosis.explain(log, build, project)
        raise BuildError(f"{error.cause}:\n{explained.cause}", explained.fix or error.fix)
    more = Additions()
    for name, additions in lacking.items():
        task.say(f"the build lacks {name}; adding {' '.join(additions.requires + additions.conda)}")
        more = more.plus(additions)
    return more
