"""A source's metadata: read from its files where they can be trusted, else asked in the sandbox."""

from email.message import Message
from functools import partial

from wheelfactory.compiler import attempts
from wheelfactory.compiler.compile import Compiler
from wheelfactory.compiler.outcome.diagnosis import WrongGuess
from wheelfactory.compiler.serving.scheduler import Scheduler
from wheelfactory.compiler.serving.store import CompilerCache
from wheelfactory.environments import machine
from wheelfactory.environments.confinement import builders
from wheelfactory.planning.corrections import corrected_build
from wheelfactory.planning.needs.known import known_metadata, learn_metadata
from wheelfactory.planning.resolve import BuildResolver
from wheelfactory.progress import Task
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.options import RunOptions
from wheelfactory.wheels.reading.archive import read_wheel


def source_metadata(request: Request, run_options: RunOptions) -> Message:
    """Return a source's name, version, requirements and extras for the request's target.

    None of the project's code runs outside the sandbox, and nothing is compiled unless the backend
    has no other way to tell. Raises WheelfactoryError if the metadata cannot be had.
    """
    resolver = BuildResolver(request.options, run_options, quiet=True)
    build = next(resolver.builds(request))
    return build_metadata(request, build, run_options)[1]


def build_metadata(
    request: Request, build: Build, run_options: RunOptions
) -> tuple[Build, Message]:
    """Return a build's metadata, and the build as it is once asking has corrected any guess."""
    cache = run_options.cache
    if known := known_metadata(build, cache):
        return build, known
    while True:
        try:
            return build, learn_metadata(build, cache, partial(_ask_backend, build, run_options))
        except WrongGuess as error:
            build = corrected_build(request, build, error, run_options)


def _ask_backend(build: Build, run_options: RunOptions) -> str:
    task = Task(build.title)
    task.say("asking its build backend for its metadata")
    cache, skip = run_options.cache, build.config.skip_submodules
    tree, _ = source_tree(build.provenance.source, cache, skip_submodules=skip)
    executor, _ = builders.choose(build, run_options, lambda _: None)
    cores, memory = run_options.jobs or machine.cores(), run_options.memory or machine.memory()
    store = CompilerCache(cache, run_options.cache_size, run_options.cache_remote)
    compiler = Compiler(Scheduler(cores, memory), store)
    with attempts.compiled(
        compiler, build, tree, executor, task, run_options.out, goal="metadata"
    ) as made:
        if made.path.suffix == ".whl":
            return read_wheel(made.path).metadata_bytes.decode(errors="replace")
        return made.path.read_text()
