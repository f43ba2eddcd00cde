"""What the pinned builds of a project will install, for each target of its matrix.

Nothing is compiled to find that out, and only the bases of the `[image]` table are pulled.
"""

import contextlib
import logging
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.version import Version

from wheelfactory.cache import Cache
from wheelfactory.environments.uv.frameworks import Impossible
from wheelfactory.errors import InputError
from wheelfactory.images.locking import missing_builds
from wheelfactory.pinning.options import BumpOptions
from wheelfactory.planning.inputs import additions
from wheelfactory.planning.modes import is_python_project
from wheelfactory.planning.packages import NamedPackage, find_package
from wheelfactory.planning.resolve import BuildResolver, ResolvedSource
from wheelfactory.planning.target import active_environment, asked_target
from wheelfactory.resolve.environment import Environment
from wheelfactory.resolve.packages import Kind
from wheelfactory.resolve.policy import Policy
from wheelfactory.resolve.readers import read_project
from wheelfactory.resolve.resolver import resolve
from wheelfactory.resolve.sources import request_for
from wheelfactory.sources.resolve import read_file
from wheelfactory.spec.builds.provenance import SourceRecord
from wheelfactory.spec.builds.providers import held_to_cuda
from wheelfactory.spec.manifest import Manifest, canonical
from wheelfactory.spec.matrix import Matrix, Request
from wheelfactory.spec.options import RunOptions
from wheelfactory.spec.pyproject import parse_pyproject
from wheelfactory.spec.recipes.recipe import BuildConfig
from wheelfactory.spec.targets.target import Framework, Target, host_machine

log = logging.getLogger(__name__)

# What drives every build, and what backends ask for once they run.
BASE = ("build", "setuptools", "wheel", "ninja", "packaging")
AXES = ("torch", "jax")  # The frameworks that a matrix can list.


@dataclass(frozen=True)
class Need:
    """What one build installs. With no `config`, it only stands for a target."""

    target: Target  # Frameworks and CUDA are as the user gave them.
    requirements: tuple[str, ...] = ()
    config: BuildConfig | None = None
    in_image: bool = False  # Which may bring its own framework.
    prefer: Mapping[str, str] = field(default_factory=dict)  # Versions of the user's own lock.


def find_needs(manifest: Manifest, options: BumpOptions) -> list[Need]:
    """List what every build installs. `options` are in pinned mode, for this manifest."""
    matrix = options.matrix
    resolver = BuildResolver(matrix.options, options.run, quiet=True)
    unlisted = unlisted_sources(manifest, matrix, options.run.project)
    requests = [*_listed(matrix), *_requests_for(unlisted, matrix)]
    needs = [need for request in requests for need in _needs_of(request, resolver)]
    if options.files.paths:
        needs += _project_needs(options, resolver)
    for request in missing_builds(manifest, options.images) if options.images else ():
        needs += _needs_of(request, resolver)

    # The manifest's own requirements are locked for the frameworks that no build uses, too.
    used = {each.name for need in needs for each in need.target.frameworks}
    for cell in _requests_for(["manifest"], matrix):
        needs.append(Need(_cell_target(cell, [name for name in AXES if name not in used])))
    return _with_default_versions(needs)


def unlisted_sources(manifest: Manifest, matrix: Matrix, project: Path) -> list[str]:
    """The manifest's sources that a plain `wheelfactory build` would leave out."""
    words = {request.package for request in _listed(matrix)}
    listed = {name for word in words for name in _names(find_package(word, project, manifest))}
    return [name for name in manifest.sources if canonical(name) not in listed]


def _listed(matrix: Matrix) -> list[Request]:
    return matrix.expand() if matrix.all_packages else []


def _requests_for(packages: Sequence[str], matrix: Matrix) -> list[Request]:
    with contextlib.suppress(InputError):  # There are none, or all are excluded.
        return matrix.for_packages(packages).expand()
    return []


def _names(package: NamedPackage) -> set[str]:
    return package.recipe.names() if package.recipe else {canonical(package.name)}


def _cell_target(cell: Request, frameworks: Sequence[str]) -> Target:
    named = tuple(name for name in frameworks if getattr(cell, name))
    return _target(cell, BuildConfig().model_copy(update={"frameworks": named}))


def _target(request: Request, config: BuildConfig) -> Target:
    python = request.python or active_environment().target.python
    request = replace(request, python=python, platform=request.platform or host_machine())
    return asked_target(request, config)


def _needs_of(request: Request, resolver: BuildResolver) -> list[Need]:
    """List what a request installs: nothing if it is unpinned, not Python, or refused."""
    package, cache = resolver.package(request), resolver.run_options.cache
    entry = resolver.manifest and resolver.manifest.source(*_names(package))
    if entry and entry.missing_pins:
        return []
    try:
        if entry and not package.recipe:
            source = resolver.source(request, package, BuildConfig())
            if not is_python_project(source, "", cache):
                return []
        return [_need(each, resolver.run_options) for each in resolver.sources(request)]
    except InputError as error:
        if entry and not isinstance(error, Impossible):
            raise
        log.info("the lock leaves out %s: %s", package.name, error.cause)
        return []


def _need(resolved: ResolvedSource, run_options: RunOptions) -> Need:
    request, config = resolved.request, resolved.config
    options = request.options
    # Those of every rule and variant, since flags may choose others than the settings do.
    requirements = [*BASE, *resolved.recipe.all_requirements(), *additions(options).requires]
    if config.project_requires:
        subdirectory = resolved.package.subdirectory or config.subdirectory
        requirements += _declared(resolved.source, subdirectory, run_options.cache)
    if not config.uses_cuda:
        request = replace(request, cuda=None)
    in_container = run_options.builder in ("podman", "docker")
    in_image = bool(options.base_image or options.match or (in_container and config.base_image))
    target = _target(request, config)
    if not target.frameworks:  # A framework pins the toolkit itself.
        cuda = target.cuda or config.default_cuda
        requirements = [held_to_cuda(line, cuda) for line in requirements]
    return Need(target, tuple(requirements), config, in_image)


def _declared(source: SourceRecord, subdirectory: str, cache: Cache) -> list[str]:
    text = read_file(source, posixpath.join(subdirectory, "pyproject.toml"), cache)
    with contextlib.suppress(InputError):  # A patch may mend it; if none does, the build says so.
        return list(map(str, parse_pyproject(text or "").requires))
    return []


def _project_needs(options: BumpOptions, resolver: BuildResolver) -> Iterator[Need]:
    """Yield the needs of each package that `build -r` would compile."""
    project, context = read_project(options.files), options.context
    for cell in _requests_for(["project"], options.matrix):
        environment = Environment(_cell_target(cell, AXES))
        try:
            lock = resolve(project, environment, context, Policy(for_building=True))
        except Impossible:
            continue  # The build skips this target too.
        for each in lock.missing:
            if each.package.kind is not Kind.FOLDER:
                request = request_for(each.package, project, lock.target, context.build)
                for need in _needs_of(request, resolver):
                    yield replace(need, prefer=lock.versions)


def _with_default_versions(needs: Sequence[Need]) -> list[Need]:
    """Give an unversioned framework the matrix's newest version, else the recipes'."""
    asked: dict[str, list[str]] = {}
    defaults: dict[str, list[str]] = {}
    for need in needs:
        for framework in need.target.frameworks:
            default = need.config.default_versions.get(framework.name) if need.config else None
            if framework.version:
                asked.setdefault(framework.name, []).append(framework.version)
            elif default:
                defaults.setdefault(framework.name, []).append(default)

    def filled(framework: Framework) -> Framework:
        versions = asked.get(framework.name) or defaults.get(framework.name) or []
        newest = max(versions, key=Version, default="")
        return Framework(name=framework.name, version=framework.version or newest)

    completed = []
    for need in needs:
        frameworks = tuple(map(filled, need.target.frameworks))
        target = need.target.model_copy(update={"frameworks": frameworks})
        completed.append(replace(need, target=target))
    return completed
