"""Tell whether the wheels on the package indexes meet a build's requirements.

They nearly always do, and one remembered run of uv shows it. Only when they do not is the resolver
asked what to build: see `resolve/consumers/requirements.py`.
"""

import logging
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from email.message import Message
from pathlib import Path
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import DAY
from wheelfactory.environments import container
from wheelfactory.environments.confinement.sandbox import Executor
from wheelfactory.environments.python import venv
from wheelfactory.environments.uv import ConflictingUrls, Unresolvable
from wheelfactory.environments.uv.installer import Installer, never
from wheelfactory.errors import BuildError, WheelfactoryError
from wheelfactory.planning.inputs import build_tools
from wheelfactory.planning.needs.estimate import likely_requirements
from wheelfactory.planning.needs.known import known_metadata
from wheelfactory.planning.requirements import (
    build_requirements,
    declared_requirements,
    locked_names,
    name_of,
)
from wheelfactory.planning.rows import PlanRow
from wheelfactory.spec.builds.build import NO_LOCK, Build
from wheelfactory.spec.core_metadata import parse_metadata, requirements_of
from wheelfactory.spec.options import RunOptions
from wheelfactory.spec.targets.markers import applies, marker_values

log = logging.getLogger(__name__)

PARALLEL_LOOKUPS = 8


class PlanIncomplete(BuildError):
    """A build has found a requirement without a wheel, which the plan did not know of."""

    metadata: str = ""  # The package's, if it is a run-time requirement.


@dataclass(frozen=True)
class Screen:
    """The requirements of one build. Its frameworks are in its target, and so are not listed."""

    build: Build
    run_options: RunOptions

    def to_build(self) -> list[str]:
        """With those that the backend named in an earlier attempt, as from `setup_requires`."""
        from wheelfactory.compiler.attempts import recall  # A finished plan needs no compilers.

        cache = self.run_options.cache
        build = replace(self.build, supplied=recall(self.build.provenance, cache))
        return build.requirements_to_install(declared_requirements(build, cache))

    def to_run(self, metadata: Message | None = None) -> list[str]:
        """Without `metadata` or an earlier answer of the backend, this is an estimate.

        What a project's lock has is left out. That is everything, unless the backend could not be
        asked before a wheel of ours was built.
        """
        build, cache = self.build, self.run_options.cache
        if build.locked != NO_LOCK and not build.provenance.built_against:
            return []
        metadata = metadata or known_metadata(build, cache)
        found = requirements_of(metadata) if metadata else likely_requirements(build, cache)
        lines = self.applying([*map(Requirement, build.provenance.expect.requires), *found])
        locked = locked_names(build.locked)
        return [line for line in lines if name_of(line) not in locked]

    def applying(self, requirements: Iterable[Requirement]) -> list[str]:
        """Keep those for the target, without their markers."""
        values = marker_values(self.build.target)
        lines = []
        for each in requirements:
            is_framework = canonicalize_name(each.name) in self.build.target.framework_names
            if applies(each.marker, values) and not is_framework:
                plain = Requirement(str(each))
                plain.marker = None
                lines.append(str(plain))
        return sorted(set(lines))

    def can_build(self) -> bool:
        build, lines = self.build, self.to_build()
        provided = {*build.provenance.built_against}
        if provided and build.locked != NO_LOCK:
            # The compile is offered every wheel that its row needs. Of those that it declares, the
            # plan has already taken the ones whose versions fit.
            declared = build_requirements(build, self.run_options.cache)
            provided |= {*(build.provided or ())} - {canonicalize_name(e.name) for e in declared}
        others = [each for each in self.applying(map(Requirement, lines)) if not _is_tool(each)]
        # The compile asks uv just the same, and then finds the answer remembered.
        return not others or self._has_wheels(lines, provided, build.constraints)

    def can_run(
        self, lines: Sequence[str], provided: Collection[str], find_links: tuple[Path, ...] = ()
    ) -> bool:
        if "import" in self.build.provenance.expect.waive:  # They need not be installed.
            return True
        lines = [line for line in lines if name_of(line) not in provided]
        return not lines or self._has_wheels(lines, provided, (), find_links)

    @property
    def executor(self) -> Executor:
        """Has the environment that supplies the framework, if one does, and starts nothing."""
        build, engine = self.build, None
        record = build.provenance.builder
        if record.supplies_framework and record.image:
            engine = container.require_engine(build.builder, f"the image {record.image}")
        return Executor(engine, record.image, record.supplies_framework, venv=build.venv)

    def _has_wheels(
        self,
        lines: Sequence[str],
        provided: Collection[str],
        constraints: Sequence[str],
        find_links: tuple[Path, ...] = (),
    ) -> bool:
        """True also if that cannot be told now. The step that installs them will say why."""
        build, cache = self.build, self.run_options.cache
        applying = self.applying(map(Requirement, lines))
        if not find_links and any(_is_source(e) for e in applying if name_of(e) not in provided):
            return False
        installer = Installer(build.target, cache, self.run_options.torch_index, find_links)
        overrides = (*build.provenance.expect.overrides, *map(never, sorted(provided)))

        def look_up() -> bool:
            executor = replace(self.executor, overrides=overrides)
            try:
                locked = venv.lock(installer, executor, lines, constraints)
            except (Unresolvable, ConflictingUrls) as error:
                log.debug("%s", error.cause)
                return False
            return not any(map(_is_source, locked))

        supplier = [build.provenance.builder.image, build.venv]
        target = build.target.model_dump(exclude={"archs"})
        key = [lines, constraints, overrides, target, supplier, installer.identity()]
        try:
            if find_links:  # A folder's wheels change from one run to the next.
                return look_up()
            return cache.remember("whether requirements have wheels", key, look_up, DAY)
        except WheelfactoryError as error:
            log.debug("cannot tell whether the requirements have wheels: %s", error.cause)
            return not find_links


def _is_tool(line: str) -> bool:
    return name_of(line) in {"build", *build_tools()} and not Requirement(line).url


def _is_source(line: str) -> bool:
    """Whether a requirement names a repository, a folder or an sdist."""
    url = Requirement(line).url or ""
    return bool(url) and not urlsplit(url).path.endswith(".whl")


def opened(rows: Sequence[PlanRow]) -> list[PlanRow]:
    """Let each build stop for a requirement without a wheel, unless the plan has a row for it."""
    names = {row.key: row.distribution for row in rows}
    return [
        replace(row, build=replace(row.build, provided=tuple(names[key] for key in row.needs)))
        if row.build and row.status == "to build"
        else row
        for row in rows
    ]


def any_lacks_wheels(rows: Sequence[PlanRow], run_options: RunOptions) -> bool:
    """Whether any row has a requirement that may need a build."""

    def lacks_wheels(build: Build) -> bool:
        screen = Screen(build, run_options)
        return not (screen.can_build() and screen.can_run(screen.to_run(), build.provided or ()))

    # A finished wheel records what was built for it, so it costs no look-up.
    if any(row.wheel and row.build and row.build.provenance.expect.built_too for row in rows):
        return True
    builds = [row.build for row in rows if row.build and row.status == "to build"]
    with ThreadPoolExecutor(PARALLEL_LOOKUPS) as pool:
        return any(list(pool.map(lacks_wheels, builds)))


def require_planned(build: Build, run_options: RunOptions, metadata: str) -> None:
    """Raise PlanIncomplete if a package's own METADATA has a requirement that the plan lacks."""
    if build.provided is None:
        return
    screen = Screen(build, run_options)
    if not screen.can_run(screen.to_run(parse_metadata(metadata)), build.provided):
        error = PlanIncomplete("not all of its requirements have wheels")
        error.metadata = metadata
        raise error
