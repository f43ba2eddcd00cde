"""A source's metadata: read from its files where they can be trusted, else asked in the sandbox."""

from email.message import Message

from packaging.version import InvalidVersion, Version

from wheelfactory.cache import Cache
from wheelfactory.compiler import attempts, failures
from wheelfactory.compiler.compile import Compiler
from wheelfactory.compiler.diagnosis import Misjudged
from wheelfactory.compiler.scheduler import Scheduler
from wheelfactory.compiler.store import Store
from wheelfactory.environments import builders, machine
from wheelfactory.planning import guesses
from wheelfactory.planning.requirements import stated_metadata
from wheelfactory.planning.resolve import Resolver
from wheelfactory.progress import Task
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.build import Build
from wheelfactory.spec.core_metadata import parse_metadata
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.settings import Settings
from wheelfactory.wheels.archive import read_wheel

NEEDED_FIELDS = {"version", "requires-dist", "requires-python", "provides-extra"}


def source_metadata(request: Request) -> Message:
    """Name, Version, Requires-Dist, Requires-Python and Provides-Extra, for the request's target.

    None of the project's code runs outside the sandbox, and nothing is compiled unless the backend
    has no other way to tell. Raises WheelfactoryError if the metadata cannot be had.
    """
    settings = request.settings
    resolver = Resolver(settings, quiet=True)
    build = next(resolver.builds(request))
    source = build.provenance.source
    stated = stated_metadata(source, build.config.subdirectory, settings.cache)
    if _is_reliable(stated) and not source.patches:
        return stated

    while True:
        try:
            return parse_metadata(_remembered(build, settings))
        except Misjudged as error:
            if not build.drafted:
                raise
            guesses.learn(build, error.uses, settings.cache)
            corrected = next(resolver.builds(request))
            if corrected.slug == build.slug:
                raise
            failures.forget(build, settings.out, settings.cache)
            build = corrected


def _is_reliable(metadata: Message) -> bool:
    """From version 2.2, a PKG-INFO says which of its fields a build may change."""
    try:
        if Version(metadata.get("Metadata-Version", "2.2")) < Version("2.2"):
            return False
    except InvalidVersion:
        return False
    dynamic = {str(field).lower() for field in metadata.get_all("Dynamic", [])}
    return bool(metadata["Name"] and metadata["Version"]) and dynamic.isdisjoint(NEEDED_FIELDS)


def _remembered(build: Build, settings: Settings) -> str:
    key = [build.provenance.digest, build.target.python, build.target.machine]
    cache = Cache(settings.cache.root)  # The sandbox answers offline too.
    return cache.remember("a project's metadata", key, lambda: _ask_backend(build, settings))


def _ask_backend(build: Build, settings: Settings) -> str:
    task = Task(build.title)
    task.say("asking its build backend for its metadata")
    cache, skip = settings.cache, build.config.skip_submodules
    tree, _ = source_tree(build.provenance.source, cache, skip_submodules=skip)
    executor, _ = builders.choose(build, settings, lambda _: None)
    scheduler = Scheduler(settings.jobs or machine.cores(), settings.memory or machine.memory())
    compiler = Compiler(scheduler, Store(cache, settings.cache_size, settings.cache_remote))
    with attempts.compiled(
        compiler, build, tree, executor, task, settings.out, goal="metadata"
    ) as made:
        if made.path.suffix == ".whl":
            return read_wheel(made.path).metadata_bytes.decode(errors="replace")
        return made.path.read_text()
