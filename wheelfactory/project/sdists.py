"""A package without a wheel, as a request for the planner; and its metadata, from the sandbox."""

import logging
from dataclasses import replace

from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.project.metadata import Metadata
from wheelfactory.project.model import Kind, Package, Project
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import Target

log = logging.getLogger(__name__)

ONE_PACKAGE_KEYS = ("githash", "ref", "version", "source", "patch", "framework", "packages")
"""Settings that speak of one package's source. In a project, its files say that."""


def request_for(package: Package, project: Project, target: Target, settings: Settings) -> Request:
    """The build of exactly this source, for the project's Python, framework and CUDA."""
    settings = with_project_settings(package.name, project, settings)
    request = request_at(replace(package, wheels=()).requirement, target, settings)
    if package.sdist and package.sdist.sha256:
        return replace(request, hashes=(package.sdist.sha256,))
    return request


def with_project_settings(name: str, project: Project, settings: Settings) -> Settings:
    """Add the build requirements and variables that a project gives one package."""
    requirements = (*settings.with_, *project.build_requirements.get(name, ()))
    env = {**project.build_variables.get(name, {}), **settings.env}
    return settings.model_copy(update={"with_": requirements, "env": env})


def request_at(requirement: str, target: Target, settings: Settings) -> Request:
    versions = {each.name: each.version or None for each in target.frameworks}
    return Request(
        replace(settings.build_options.without_source(), option={}),
        requirement,
        python=target.python,
        platform=target.machine,
        cuda=target.cuda,
        torch=versions.get("torch"),
        jax=versions.get("jax"),
    )


def backend_metadata(request: Request, settings: Settings) -> Metadata:
    """Ask the package's build backend, inside the sandbox, unless its files already say all."""
    from wheelfactory.planning.metadata import source_metadata  # A lock needs none of this.

    # What a folder needs does not wait for a commit.
    request = replace(request, options=replace(request.options, dirty=True))
    return Metadata.parse(source_metadata(request, settings.run_options))


def release_metadata(package: Package, request: Request, settings: Settings) -> Metadata:
    """As `backend_metadata`. If that fails, as without a network, what the sdist's maker saw."""
    try:
        return replace(backend_metadata(request, settings), version=package.version)
    except BuildError as error:
        log.debug("%s", error)
        log.warning(
            "%s %s does not tell its dependencies in the sandbox (-v says why), "
            "so those in its PKG-INFO are used",
            package.name,
            package.version,
        )
        return _recorded_metadata(package, settings)


def _recorded_metadata(package: Package, settings: Settings) -> Metadata:
    from wheelfactory.sources.resolve import read_file, resolve_sdist

    assert package.kind is Kind.INDEX and package.sdist
    try:
        record = resolve_sdist(package.sdist.hashed_url, None, settings.cache)
        recorded = Metadata.parse(read_file(record, "PKG-INFO", settings.cache) or "")
    except WheelfactoryError as error:
        raise type(error)(f"{package.name} {package.version}: {error.cause}", error.fix) from None
    return replace(recorded, name=package.name, version=package.version)
