"""Compile a build, and start it again for as long as what it lacks can be supplied."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.compiler.compile import BackendFailed, Compiler, Goal, UnmetRequirements
from wheelfactory.compiler.outcome import diagnosis, failures
from wheelfactory.compiler.outcome.logs import Log
from wheelfactory.compiler.setup import build_environment
from wheelfactory.compiler.setup.build_environment import BuildEnvironment
from wheelfactory.compiler.shims import table
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.progress import Task
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.provenance import Additions, Provenance, Shim
from wheelfactory.spec.documents import Model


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
    """Compile, adding the packages and shims that the build lacks. The next such build has them.

    The packages are not inputs of the digest: without them there would be no wheel at all.
    """
    cache = compiler.store.cache
    build = replace(build, supplied=recall(build.provenance, cache))
    if not build.provenance.builder.compilers:  # Else it is a rebuild, which has its record's.
        build = _with_shims(build, _read_notes(build.provenance, cache).shims)
    log = failures.log_path(build, out)
    log.parent.mkdir(parents=True, exist_ok=True)
    project = tree / build.config.subdirectory

    is_mended = False
    while not compiler.cancelled.is_set():
        with build_environment.prepare(
            build, tree, executor, compiler.store, compiler.cores
        ) as environment:
            if is_mended:  # Only now, or a package that cannot be installed would stay for good.
                remember(build, cache)
            task.step("compile")
            try:
                path, stats = compiler.compile(build, environment, log, task, goal)
            except WheelfactoryError as error:
                with failures.keeping(build, out, environment=environment):
                    build = _mended(error, build, environment, log, project, task)
                if isinstance(error, UnmetRequirements):
                    remember(build, cache)  # At once: the plan builds those that have no wheel.
                is_mended = True
                continue
            if shims := build.provenance.shims:
                task.say(f"built with shims for old code: {', '.join(each.name for each in shims)}")
            headers = None if stats.headers is None else frozenset(stats.headers)
            defines = frozenset(stats.defines)
            yield Compiled(path, environment, build.supplied, shims, headers, defines)
            return
    raise BuildError("interrupted")


class _Notes(Model):
    """What an earlier build of the same inputs turned out to need."""

    supplied: Additions = Additions()
    shims: tuple[str, ...] = ()


def recall(provenance: Provenance, cache: Cache) -> Additions:
    """What an earlier build of these inputs had to be supplied with."""
    return _read_notes(provenance, cache).supplied


def remember(build: Build, cache: Cache) -> None:
    names = tuple(shim.name for shim in build.provenance.shims)
    notes = _Notes(supplied=build.supplied, shims=names)
    files.write(_notes(build.provenance, cache), notes.model_dump_json())


def _read_notes(provenance: Provenance, cache: Cache) -> _Notes:
    with contextlib.suppress(OSError, ValueError):
        return _Notes.model_validate_json(_notes(provenance, cache).read_text())
    return _Notes()


def _notes(provenance: Provenance, cache: Cache) -> Path:
    key = files.digest([provenance.planned_digest, provenance.target.python])
    return cache.folder("lookups") / f"supplied-{key[:20]}.json"


def _with_shims(build: Build, names: Collection[str]) -> Build:
    if not names:
        return build
    more = [row.shim() for row in table.rows() if row.name in names]
    return build.updated(
        shims=tuple(sorted([*build.provenance.shims, *more], key=lambda shim: shim.name))
    )


def _mended(
    error: WheelfactoryError,
    build: Build,
    environment: BuildEnvironment,
    log_path: Path,
    project: Path,
    task: Task,
) -> Build:
    """Return the build to try again. If nothing can be added to it, raises the error to show."""
    if isinstance(error, UnmetRequirements):
        if set(error.requirements) <= set(build.supplied.requires):
            raise error
        task.say(error.cause)
        more = Additions(requires=tuple(error.requirements))
        return replace(build, supplied=build.supplied.plus(more))
    if not isinstance(error, BackendFailed):
        raise error

    log = Log.read(log_path)
    if wrong_guess := diagnosis.find_wrong_guess(log, build):
        raise wrong_guess
    # A package comes first: one that has the very header is better than a shim for it.
    if lacking := diagnosis.what_to_supply(log, build, project):
        for name, more in lacking.items():
            task.say(f"the build lacks {name}; adding {' '.join(more.requires + more.conda)}")
            build = replace(build, supplied=build.supplied.plus(more))
        return build
    rows = table.called_for(log, build)
    if restorable := [row for row in rows if not row.fix]:
        task.say(f"{'; '.join(row.since for row in restorable)}; trying again with shims")
        return _with_shims(build, [row.name for row in restorable])

    if rows:
        explained = BuildError(log.first_error(), f"{rows[0].since}. {rows[0].fix}")
    else:
        explained = environment.downloads.explain(diagnosis.explain(log, build, project))
    raise BuildError(f"{error.cause}:\n{explained.cause}", explained.fix or error.fix)
