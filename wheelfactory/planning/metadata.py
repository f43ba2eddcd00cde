"""A source's metadata: read from its files where they can be trusted, else asked in the sandbox."""

from email.message import Message

from packaging.version import InvalidVersion, Version

from wheelfactory.cache import Cache
from wheelfactory.compiler import attempts
from wheelfactory.compiler.compile import Compiler
from wheelfactory.compiler.outcome.diagnosis import WrongGuess
from wheelfactory.compiler.serving.scheduler import Scheduler
from wheelfactory.compiler.serving.store import CompilerCache
from wheelfactory.environments import machine
from wheelfactory.environments.confinement import builders
from wheelfactory.planning.corrections import corrected_build
from wheelfactory.planning.requirements import stated_metadata
from wheelfactory.planning.resolve import BuildResolver
from wheelfactory.progress import Task
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.core_metadata import parse_metadata
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.options import RunOptions
from wheelfactory.wheels.reading.archive import read_wheel

NEEDED_FIELDS = {"version", "requires-dist", "requires-python", "provides-extra"}


def source_metadata(request: Request, run_options: RunOptions) -> Message:
    """Return a source's name, version, requirements and extras for the request's target.

    None of the project's code runs outside the sandbox, and nothing is compiled unless the backend
    has no other way to tell. Raises WheelfactoryError if the metadata cannot be had.
    """
    resolver = BuildResolver(request.options, run_options, quiet=True)
    build = next(resolver.builds(request))
    source = build.provenance.source
    stated = stated_metadata(source, build.config.subdirectory, run_options.cache)
    if _is_reliable(stated) and not source.patches:
        return stated

    while True:
        try:
            return parse_metadata(_remembered(build, run_options))
        except WrongGuess as error:
            build = corrected_build(request, build, error, run_options)


def _is_reliable(metadata: Message) -> bool:
    """Whether a build would give the same fields. A PKG-INFO says so from version 2.2."""
    try:
        if Version(metadata.get("Metadata-Version", "2.2")) < Version("2.2"):
            return False
    except InvalidVersion:
        return False
    dynamic = {str(field).lower() for field in metadata.get_all("Dynamic", [])}
    return bool(metadata["Name"] and metadata["Version"]) and dynamic.isdisjoint(NEEDED_FIELDS)


def _remembered(build: Build, run_options: RunOptions) -> str:
    key = [build.provenance.digest, build.target.python, build.target.machine]
    cache = Cache(run_options.cache.root)  # The sandbox answers offline too.
    return cache.remember("a project's metadata", key, lambda: _ask_backend(build, run_options))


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
