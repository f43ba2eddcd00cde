"""What `bump` locks for the images of the `[image]` table: every file, and system packages."""

import logging
import posixpath
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from wheelfactory import files
from wheelfactory.downstream.images.bases import IMMUTABLE, Bases
from wheelfactory.downstream.images.engine import Engine
from wheelfactory.downstream.images.lock import (
    ImageLock,
    exact_version,
    has_label,
    lock_name,
    system_key,
)
from wheelfactory.downstream.images.planner import Planner
from wheelfactory.downstream.images.request import read_request
from wheelfactory.downstream.images.resolver import Inputs, Resolver, has_source
from wheelfactory.downstream.supply import Origin, ProjectPins, Row
from wheelfactory.downstream.wanted import parse_wanted
from wheelfactory.environments import container
from wheelfactory.environments.frameworks import Impossible
from wheelfactory.environments.packages import Unresolvable
from wheelfactory.errors import InputError
from wheelfactory.project import Kind, Package, Project, resolve
from wheelfactory.project.questions import name_of
from wheelfactory.project.sdists import request_for
from wheelfactory.sources.resolve import read_file, resolve_git, resolve_sdist
from wheelfactory.spec import locks, matrix
from wheelfactory.spec.manifest import Manifest
from wheelfactory.spec.pyproject import parse_pyproject
from wheelfactory.spec.requirements import Line, parse_line
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import FRAMEWORK_PACKAGES

log = logging.getLogger(__name__)


def base_images(settings: Settings) -> list[str]:
    """The tags that the manifest must pin."""
    if settings.image is None:
        return []
    tags = (image.base_tag for image in read_request(settings, {"mode": "pinned"}).asked())
    return [tag for tag in dict.fromkeys(tags) if not IMMUTABLE.fullmatch(tag)]


def missing_builds(manifest: Manifest, settings: Settings) -> Iterator[matrix.Request]:
    """What `--build-missing` would build besides the manifest's sources. Its tools need locking."""
    if settings.image is None:
        return
    planner = _planner(manifest, settings)
    for image in planner.request.asked():
        try:
            inputs = planner.inputs(image, planner.bases.find(image, pull=True))
            resolver, pins = planner.resolve(inputs, may_lack_wheels=True)
        except Impossible:
            continue
        for row in pins.rows:
            package = row.package
            is_listed = package.name in resolver.redirects.sources
            if (package.sdist or package.commit) and not row.file and not is_listed:
                yield request_for(package, inputs.project, pins.resolution.target, settings)


def image_locks(
    manifest: Manifest,
    settings: Settings,
    keep: Mapping[str, str],
    move: Collection[str] = (),
    *,
    after_building: bool = False,
) -> dict[str, str]:
    """A lock for each image, by its file's name.

    :param keep: The old locks whose versions stay where they still fit, by name.
    :param move: Packages that need not stay.
    :param after_building: The wheelhouse holds the manifest's wheels, which are to be published.
    """
    if settings.image is None:
        return {}
    planner = _planner(manifest, settings)
    if after_building:
        built = parse_wanted(list(manifest.sources), planner.recipes)
        planner.catalog.add_wheelhouse(settings.out, {p for each in built for p in each.projects})
    written, problems = {}, []
    for image in planner.request.asked():
        planner.bases.require_pinned(image)
        try:
            inputs = planner.inputs(image, planner.bases.find(image, pull=True))
            name = lock_name(image, inputs.target)
            log.info("locking constraints/%s", name)
            old = ImageLock.parse(keep.get(name, ""), name)
            written[name] = _Locker(planner, inputs, old, move, after_building).lock().text()
        except Impossible as error:
            log.warning("leaving out the image %s: %s", image.name, error.cause)
            problems.append(error)
    if not written:
        raise problems[0]
    return written


def _planner(manifest: Manifest, settings: Settings) -> Planner:
    request = read_request(settings, {"mode": "pinned"})
    engine = container.find_engine("auto" if settings.builder == "local" else settings.builder)
    return Planner(request, manifest, Bases(manifest, engine, settings.cache))


class _Locker:
    def __init__(
        self,
        planner: Planner,
        inputs: Inputs,
        old: ImageLock,
        move: Collection[str],
        after_building: bool,
    ) -> None:
        self.planner = planner
        self.inputs = inputs
        self.old = replace(old, lines=tuple(e for e in old.lines if name_of(e) not in move))
        self.after_building = after_building
        self.name = lock_name(inputs.image, inputs.target)
        # From the project, since `old` is empty when everything moves.
        texts = locks.read_locks(inputs.request.settings.project)
        self.forks = ImageLock.parse(texts.get(self.name, ""), self.name).forks

    def lock(self) -> ImageLock:
        resolver, pins = self._resolve()
        sources = resolver.redirects.sources
        unbuilt = [row for row in pins.of(Origin.BUILD) if row.package.name not in sources]
        replace(pins, rows=tuple(row for row in unbuilt if row.package.is_own)).require_wheels()
        self._refuse_strangers(pins, resolver)
        lines = [line for row in pins.rows for line in self._lines(row, resolver)]
        system_asked, system = self._system()
        forks = tuple(row.package.name for row in pins.rows if row.package.is_own)
        return ImageLock(tuple(lines), True, system_asked, system, self._build_tools(pins), forks)

    def _resolve(self) -> tuple[Resolver, ProjectPins]:
        """Commits and wheels of ours stay as limits, and the other versions as preferences."""
        prefer = self._frameworks_of_builds() | locks.versions(self.old.text())
        kept = tuple(replace(line, hashes=()) for line in self.old.lines if self._stays(line))
        inputs = replace(self.inputs, prefer=prefer, lock=ImageLock(kept, is_whole=True))
        # The index may hold an older build of the same commit.
        inputs = replace(inputs, wheelhouse_first=self.after_building)
        try:
            return self.planner.resolve(inputs, may_lack_wheels=True)
        except Unresolvable:
            if not kept:
                raise
            return self.planner.resolve(replace(inputs, lock=ImageLock()), may_lack_wheels=True)

    def _stays(self, line: Line) -> bool:
        name, version, manifest = name_of(line), exact_version(line), self.inputs.manifest
        if line.requirement and line.requirement.url:
            return True
        if not has_label(version):
            return False
        wheels = [each for each in self.inputs.catalog.wheels(name) if each.version == version]
        if name not in manifest.keys:
            return any(not wheel.file.yanked for wheel in wheels)
        commit = manifest.record(name).commit or ""
        is_of_the_pin = any(commit.startswith(wheel.commit or "") for wheel in wheels)
        return is_of_the_pin and not self.after_building and not manifest.entry(name).listed

    def _refuse_strangers(self, pins: ProjectPins, resolver: Resolver) -> None:
        """Where the index is out of reach or was pruned, a public package has a fork's name."""
        for row in pins.rows:
            name = row.package.name
            is_stated = name in resolver.redirects.sources or self._is_stated(name)
            if name in self.forks and not row.package.is_own and not is_stated:
                raise InputError(
                    f"{name} came from our index, and would become the public {row.version}",
                    f"Check {self.inputs.catalog.index}, or add [sources.{name}] to the manifest. "
                    f"For the public one, delete `# fork: {name}` in constraints/{self.name}.",
                )

    def _is_stated(self, name: str) -> bool:
        project = self.inputs.project
        lines = (line for line in project.requirements if name_of(line) == name)
        return bool(project.locks) or any(map(has_source, lines))

    def _frameworks_of_builds(self) -> dict[str, str]:
        """So that an image has the torch that its wheels are built for."""
        texts = locks.read_locks(self.inputs.manifest.manifest.folder)
        try:
            name = locks.choose(texts, self.inputs.target)
        except locks.NotLocked:
            return {}
        versions = locks.versions(texts[name], self.inputs.target) if name else {}
        names = {*FRAMEWORK_PACKAGES, *FRAMEWORK_PACKAGES.values()}
        return {name: version for name, version in versions.items() if name in names}

    def _lines(self, row: Row, resolver: Resolver) -> Iterator[Line]:
        """None for what the manifest, the project's own lock or its folder pins already."""
        package = row.package
        is_settled = package.name in resolver.redirects.sources or package.name in resolver.locked
        if package.kind is Kind.FOLDER or (is_settled and row.origin is not Origin.OURS):
            return
        if package.kind is Kind.GIT and not package.is_own and not is_settled:
            yield parse_line("", package.requirement)
        if file := row.file or package.sdist:
            line = parse_line("", f"{package.name}=={row.version}")
            if row.choice and has_label(exact_version(line)):
                yield line  # A label names one input set, and a published file never changes.
            else:
                yield replace(line, hashes=self._hashes(package, str(file.sha256)))

    def _hashes(self, package: Package, best: str) -> tuple[str, ...]:
        """The file that was locked stays, though its release may have gained a better one."""
        offered = {file.sha256 for file in (*package.wheels, package.sdist) if file}
        [sha256, *_] = sorted(self.old.hashes(package.name) & offered) or [best]
        return (f"sha256:{sha256}",)

    def _system(self) -> tuple[str, tuple[str, ...]]:
        image, base, request = self.inputs.image, self.inputs.base, self.inputs.request
        if not image.contents.system_packages:
            return "", ()
        key = system_key(image, base.reference)
        if key == self.old.system_asked:
            return key, self.old.system
        if not container.can_run(image.machine):
            cause = f"locking system packages for {image.machine} takes running its programs"
            raise InputError(cause, "Install qemu-user-static, or bump on such a machine.")
        name = container.require_engine(self.planner.bases.engine or "auto", "a system package")
        engine = Engine(name, request.settings.cache, request.table.network)
        return key, engine.system_packages(image, base.reference)

    def _build_tools(self, pins: ProjectPins) -> tuple[str, ...]:
        """Those of the packages that the image builds from source, such as an editable project."""
        rows = [row for row in pins.rows if not row.file or self._stays_an_sdist(row.package)]
        packages = [e.package for e in rows if not self.inputs.manifest.is_source(e.package.name)]
        required = [each for package in packages for each in self._build_requires(package)]
        # What needs a framework to build is compiled, and so never built in the image.
        required = [e for e in required if name_of(parse_line("", e)) not in FRAMEWORK_PACKAGES]
        if not required:
            return ()
        prefer = locks.versions("\n".join(self.old.build))
        target, settings = self.inputs.target, self.inputs.request.settings
        try:
            found = resolve(Project().adding(required), target, settings, prefer=prefer)
        except Unresolvable as error:
            log.warning("build tools stay unlocked; use --build-missing: %s", error.cause)
            return ()
        return tuple(f"{each.name}=={each.version}" for each in found.packages)

    def _stays_an_sdist(self, package: Package) -> bool:
        sdist = package.sdist
        return bool(package.wheels and sdist and sdist.sha256 in self.old.hashes(package.name))

    def _build_requires(self, package: Package) -> list[str]:
        cache, text = self.inputs.request.settings.cache, None
        path = posixpath.join(package.subdirectory, "pyproject.toml")
        if package.kind is Kind.FOLDER and (package.folder / path).is_file():
            text = files.read_text(package.folder / path)
        elif package.kind is Kind.GIT:
            text = read_file(resolve_git(package.url, cache, githash=package.commit), path, cache)
        elif package.sdist:
            text = read_file(resolve_sdist(package.sdist.hashed_url, None, cache), path, cache)
        pyproject = parse_pyproject(text or "")
        if not pyproject.backend and not pyproject.requires:
            return ["setuptools"]  # What an installer takes where a project names no backend.
        return list(map(str, pyproject.requires))
