"""Go back to an earlier build: into a failed one's environment, or to make a wheel again."""

import subprocess
from dataclasses import replace
from pathlib import Path

from wheelfactory import failures, files
from wheelfactory.compiler import workbench
from wheelfactory.environments import builders
from wheelfactory.errors import InputError
from wheelfactory.progress import Progress
from wheelfactory.runner import local_pipeline
from wheelfactory.sources.resolve import locate
from wheelfactory.spec.build import Build
from wheelfactory.spec.settings import Settings
from wheelfactory.wheels.archive import read_wheel
from wheelfactory.wheels.compare import differences

# Sourcing the user's profile would put other compilers first on PATH.
ENTER = 'cd "$1"; export PATH="$2:$PATH" PS1="(build) \\w \\$ "; shift 2; exec bash --norc "$@"'


def shell(build: Build, settings: Settings, command: str | None = None) -> int:
    """The same compilers, packages and variables, in a copy of the tree as the build left it."""
    pipeline = local_pipeline(settings)
    compiler = pipeline.compiler
    with Progress().task(build.title) as task:
        tree = failures.tree_path(build, settings.cache)
        if not tree.exists():
            tree, _ = pipeline.source(build, task)
        place, _ = builders.choose(build, settings, task.say)
        with (
            workbench.prepare(
                build, tree, place, compiler.store, compiler.scheduler.cores
            ) as bench,
            compiler.session(build, bench, task) as session,
        ):
            session.confirmed.set()
            task.say("to build: python -m build --wheel --no-isolation --skip-dependency-check")
            folder = bench.box.root / "src" / build.steps.subdirectory
            argv = ["/bin/sh", "-c", ENTER, "sh", str(folder), ":".join(bench.path)]
            argv += ["-c", command] if command else []
            with bench.box.command(argv, bench.env, terminal=True) as words:
                return subprocess.call(words)


def rebuild(path: Path, settings: Settings, reuse_objects: bool = False) -> tuple[Path, list[str]]:
    """Build from a wheel's provenance. Returns the new wheel, and how it differs."""
    provenance = read_wheel(path).provenance
    if not provenance or provenance.adopted:
        fix = "Only wheels that wheelfactory built can be rebuilt."
        raise InputError(f"{path.name} does not record how it was built", fix)
    out = settings.out / "rebuilt"
    if out.resolve() == path.resolve().parent:
        raise InputError(f"{path} would be replaced by its own rebuild", "Pass another --out.")
    pipeline = local_pipeline(settings.model_copy(update={"out": out}))
    if not reuse_objects:
        store = replace(pipeline.compiler.store, remote=None, recompile=True)
        pipeline = replace(pipeline, compiler=replace(pipeline.compiler, store=store))
    build = Build.from_provenance(provenance, settings.builder)
    build = replace(build, mirror=locate(settings.source) if settings.source else None)
    for earlier in filter(build.is_made_by, list(out.glob("*.whl"))):
        files.remove(earlier)
    progress = Progress()
    with progress.shown(), progress.task(build.title) as task:
        wheel = pipeline.run(build, task, lambda: [path.parent])
    return wheel, differences(path, wheel)
