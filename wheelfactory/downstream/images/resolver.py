"""One image's complete set of packages. `pin -r` does the resolving; this adds what an image knows.

That is its device, its mode, the manifest, and what its base image holds already.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from wheelfactory.downstream.catalog import Catalog
from wheelfactory.downstream.choose import Choice, Chooser, NothingFitsError, target_keywords
from wheelfactory.downstream.environment import Environment
from wheelfactory.downstream.images.bases import Base
from wheelfactory.downstream.images.inputs import shipped_bounds, without
from wheelfactory.downstream.images.lock import TORCH_VARIANT, ImageLock, exact_version, has_label
from wheelfactory.downstream.images.manifest_pins import ManifestPins
from wheelfactory.downstream.images.offers import ImageCatalog, ImageSupplier
from wheelfactory.downstream.images.redirects import Redirects
from wheelfactory.downstream.images.request import Image, Request
from wheelfactory.downstream.supply import Origin, ProjectPins, complete
from wheelfactory.downstream.wanted import WantedPackage, wanted_among_many
from wheelfactory.environments.packages import IndexUnreachable, Unresolvable
from wheelfactory.errors import InputError
from wheelfactory.project import Project
from wheelfactory.project.questions import for_target, name_of
from wheelfactory.spec.requirements import Line, parse_line
from wheelfactory.spec.target import FRAMEWORK_PACKAGES, Framework, Target


@dataclass(frozen=True)
class Inputs:
    request: Request
    image: Image
    base: Base
    target: Target
    project: Project  # As it was read.
    manifest: ManifestPins
    lock: ImageLock  # Empty, except in pinned mode.
    catalog: Catalog
    prefer: Mapping[str, str]  # Versions to keep where they fit.
    wheelhouse_first: bool = False  # For the manifest's sources.
    known_sdists: Collection[str] | None = None  # For a plan that nobody asked for.


class Resolver:
    """For one use. `resolve` asks again whenever an answer shows what else must be stated."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        target, settings = inputs.target, inputs.request.settings
        self.notices: list[str] = []
        self.catalog = ImageCatalog.over(inputs.catalog)
        self.catalog.wheelhouse_first = inputs.wheelhouse_first
        self.chooser = Chooser(self.catalog, inputs.manifest.recipes)
        self.redirects = Redirects(inputs.manifest, inputs.lock, self.catalog, self.notices)
        self.named = list(map(self._parsed, dict.fromkeys(inputs.image.contents.packages)))
        locks = inputs.project.locks
        # The versions in the project's own locks, which nothing here may move.
        self.locked = {p.name: p.version for lock in locks for p in lock.packages(target)}
        project = inputs.project.merged(Project(constraints=self._lock_as_constraints()))
        self.project = self._without_labels(for_target(project, target, settings))
        self.from_base = self._frameworks_of_base()
        self.left_out: list[str] = []  # What needs CUDA, on a device that has none.
        self._bounds = shipped_bounds(inputs.request, inputs.image)
        self._prefer = dict(inputs.prefer)
        self._no_binary: set[str] = set()

    @property
    def environment(self) -> Environment:
        target = self.inputs.target
        frameworks = {each.name: each for each in (*target.frameworks, *self.from_base)}
        target = target.model_copy(update={"frameworks": tuple(frameworks.values())})
        return Environment(target, no_cuda=self.inputs.image.device != "gpu")

    def resolve(self, may_lack_wheels: bool = False) -> ProjectPins:
        """Raises NothingFitsError for a named package without a wheel, unless that may be."""
        self.redirects.learn_from_project(self.project)
        for wanted in self.named:
            self.catalog.unpublished.update(wanted.projects)
            self.redirects.redirect((self.catalog.held(wanted.projects) or wanted.projects)[0])
        self._choose_ours(may_lack_wheels)
        while True:
            supplier = self._supplier()
            try:
                resolution = supplier.resolve(self.environment)
            except IndexUnreachable:
                raise
            except InputError as error:
                if self.redirects.learn_from_error(error) or self._loosen_bounds(error):
                    continue
                raise
            if list(filter(self.redirects.learn_from_package, resolution.packages)):
                continue
            pins = complete(supplier, resolution, self.environment)
            if not self._learn(pins):
                return pins

    def missing(self, name: str, cause: str, environment: Environment) -> NothingFitsError:
        """The error for a package of the manifest."""
        keywords = self.build_keywords(name, environment)
        to = self.catalog.index.named_as
        return NothingFitsError(cause, WantedPackage(name, (name,)), keywords, to)

    def build_keywords(self, name: str, environment: Environment) -> dict[str, Any]:
        """The settings of the build that takes a package's entry in the manifest."""
        keywords = self.inputs.manifest.build_keywords(name) | target_keywords(environment)
        if options := self._parsed(name).options:
            keywords["option"] = [f"{key}={value}" for key, value in options.items()]
        return keywords

    def _supplier(self) -> ImageSupplier:
        project = self.redirects.applied_to(self.project)
        # What the user constrains, or takes from a source of their own, has no bound of ours.
        stated = {name_of(line) for line in (*project.constraints, *project.overrides)}
        stated |= {name_of(line) for line in project.requirements if has_source(line)}
        for framework in self.inputs.image.frameworks:
            stated |= {framework.name, framework.package}
        stated.update(self.catalog.held(map(name_of, self._bounds)))
        sdists = [name for name, each in self.redirects.sources.items() if each.kind == "sdist"]
        no_binary = sorted({*self._no_binary, *sdists})
        more = Project(
            constraints=without(self._bounds, stated),
            excludes=(*self.left_out, *self.inputs.base.packages_of(self.from_base)),
            uv_settings={"no-binary-package": no_binary} if no_binary else {},
        )
        contents = self.inputs.image.contents
        stated_files = {key: getattr(contents, key) for key in ("requirements", "extra", "group")}
        return ImageSupplier(
            project.merged(more),
            self.chooser,
            self.inputs.request.settings.model_copy(update=stated_files),
            prefer=self._prefer,
            sources=self.redirects.sources,
            known_sdists=self.inputs.known_sdists,
            releases_first=self.inputs.image.mode != "nightly",
        )

    def _learn(self, pins: ProjectPins) -> bool:
        """True if the set lacks this device's jax, holds CUDA in vain, or has gained a wheel."""
        before = (self.project, len(self.left_out), len(self._no_binary))
        names = {row.package.name for row in pins.rows}
        cuda, device = pins.target.cuda or self.inputs.target.cuda, self.inputs.image.device
        if "jax" in names and device != "cpu":
            plugin = f"jax-cuda{(cuda or '')[:2]}-plugin" if device == "gpu" else "libtpu"
            extra = f"jax[cuda{(cuda or '')[:2]}]" if device == "gpu" else "jax[tpu]"
            if plugin not in names and all(
                each.text != extra for each in self.project.requirements
            ):
                self.project = self.project.adding([extra])
        for row in pins.rows:
            name, sdist = row.package.name, row.package.sdist
            if row.origin is Origin.BUILD and self._needs_cuda_in_vain([name]):
                self._leave_out([name])
            if row.package.wheels and sdist and sdist.sha256 in self.inputs.lock.hashes(name):
                self._no_binary.add(name)  # It had no wheel when it was locked.
        return before != (self.project, len(self.left_out), len(self._no_binary))

    def _loosen_bounds(self, error: InputError) -> bool:
        """A requirement beats a shipped bound that rules it out."""
        limited = {name_of(e) for e in self.project.requirements if Requirement(e.text).specifier}
        limited |= {FRAMEWORK_PACKAGES[name] for name in limited & FRAMEWORK_PACKAGES.keys()}
        fewer = without(self._bounds, limited)
        if not isinstance(error, Unresolvable) or fewer == self._bounds:
            return False
        self._bounds = fewer
        return True

    def _choose_ours(self, may_lack_wheels: bool) -> None:
        """Choose our wheels first. A newer version, or a newer torch, may have none that fits."""
        taken = {name for wanted in self.named for name in wanted.projects} | self.locked.keys()
        plain = [name_of(line) for line in self.project.requirements]
        taken |= {name_of(line) for line in self.project.requirements if has_source(line)}
        held = self.catalog.held(name for name in dict.fromkeys(plain) if name not in taken)
        required = [replace(self._parsed(name), projects=(name,)) for name in held]
        named, required = self._for_device(self.named), self._for_device(required)
        environment = self.catalog.environment = self._environment_before_resolving()
        choices: Sequence[Choice] = ()
        try:
            choices = self.chooser.choose([*named, *required], environment)
        except NothingFitsError:  # Resolving will tell which of the required ones lack a wheel.
            try:
                choices = self.chooser.choose(named, environment)
            except NothingFitsError as error:
                pinned = [name for name in self.redirects.sources if _is_of(name, error.wanted)]
                if not pinned:
                    raise
                if not may_lack_wheels:
                    raise self.missing(pinned[0], error.cause, environment) from None
        chosen = {choice.wheel.name: choice.wheel for choice in choices}
        for choice in choices:
            self.catalog.versions[choice.wheel.name] = choice.wheel.version
            for framework in choice.brings:
                release = framework.version.partition("+")[0]
                self._prefer |= dict.fromkeys([framework.name, framework.package], release)
        wanted_names = []
        for wanted in named:
            name = next((each for each in wanted.projects if each in chosen), wanted.projects[0])
            wanted_names.append(f"{name}[{','.join(wanted.extras)}]")
            if name in chosen and not chosen[name].commit:
                self._no_binary.add(name)  # Ours was asked for, though a public wheel may exist.
        versions = [f"{name}=={wheel.version.public}" for name, wheel in chosen.items()]
        self.project = self.project.adding(wanted_names, constraints=versions)

    def _for_device(self, packages: Sequence[WantedPackage]) -> list[WantedPackage]:
        kept = []
        for wanted in packages:
            if self._needs_cuda_in_vain(wanted.projects, wanted.name):
                self._leave_out(wanted.projects)
                continue
            wanted = replace(wanted, releases_first=self.inputs.image.mode != "nightly")
            for name in self.redirects.sources.keys() & wanted.projects:
                source = self.redirects.sources[name]
                wanted = replace(wanted, githash=source.commit, source=source)
            kept.append(wanted)
        return kept

    def _needs_cuda_in_vain(self, projects: Collection[str], recipe: str = "") -> bool:
        if self.inputs.image.device == "gpu":
            return False
        wheels = [wheel for name in projects for wheel in self.inputs.catalog.wheels(name)]
        if not wheels:
            return any(each.uses_cuda for each in self.chooser.recipes if each.name == recipe)
        return all(wheel.cuda for wheel in wheels)

    def _leave_out(self, names: Sequence[str]) -> None:
        self.left_out += [name for name in names if name not in self.left_out]
        device = self.inputs.image.device
        self.notices.append(f"leaving out {names[0]}: it needs CUDA, and the device is {device}")

    def _environment_before_resolving(self) -> Environment:
        """Its frameworks are those of the base. The project only limits the others."""
        lines = (*self.project.requirements, *self.project.constraints)
        limits = [each.requirement for each in lines if each.requirement]
        for package in FRAMEWORK_PACKAGES.values():
            if version := self.locked.get(package):
                limits.append(Requirement(f"{package}=={Version(version).public}"))
        limits = [each for each in limits if each.name not in self.redirects.by_url]
        asked = {name_of(line) for line in self.project.requirements} | self.locked.keys()
        environment = replace(
            self.environment.with_target(frameworks=self.from_base),
            limits=tuple(limits),
            preferred=tuple(sorted(asked & FRAMEWORK_PACKAGES.keys())),
        )
        return environment.wanting(self.inputs.image.frameworks)

    def _frameworks_of_base(self) -> tuple[Framework, ...]:
        """Those that the project allows. One that it locks, or takes from a source, is its own."""
        lines = (*self.project.requirements, *self.project.constraints)
        limits = tuple(each.requirement for each in lines if each.requirement)
        asked = Environment(self.inputs.target, limits=limits).wanting(self.inputs.image.frameworks)
        own = {name_of(line) for line in lines if has_source(line)} | self.locked.keys()
        return tuple(
            each
            for each in self.inputs.base.frameworks_for(self.inputs.target)
            if own.isdisjoint([each.name, each.package])
            and asked.allowed(each).contains(each.version, prereleases=True)
        )

    def _lock_as_constraints(self) -> tuple[Line, ...]:
        """Hashes are checked afterwards: to the resolver, they would also choose the index."""
        manifest, lines = self.inputs.manifest, []
        for line in self.inputs.lock.lines:
            name, version = name_of(line), exact_version(line)
            if hashes := self.inputs.lock.hashes(name):
                self.catalog.hashes[name] = hashes
            if version and (self.inputs.lock.is_whole or name not in manifest.keys):
                lines.append(replace(line, hashes=()))
        return tuple(lines)

    def _without_labels(self, project: Project) -> Project:
        """uv cannot find `==1.0+LABEL` on a public index. The label chooses among our wheels."""
        constraints = []
        for line in project.constraints:
            name, version = name_of(line), exact_version(line)
            if version and version.local and not line.hashes:
                if has_label(version) and self.inputs.catalog.wheels(name):
                    self.catalog.versions[name] = version
                    self.catalog.unpublished.add(name)
                elif project.indexes or not TORCH_VARIANT.fullmatch(version.local):
                    constraints.append(line)
                    continue
                line = replace(parse_line(line.where, f"{name}=={version.public}"), file=line.file)
            constraints.append(line)
        return replace(project, constraints=tuple(constraints))

    def _parsed(self, name: str) -> WantedPackage:
        return wanted_among_many(name, self.chooser.recipes, self.inputs.request.settings)


def has_source(line: Line) -> bool:
    return bool(line.hashes or line.index or (line.requirement and line.requirement.url))


def _is_of(name: str, wanted: WantedPackage | None) -> bool:
    return wanted is not None and name in wanted.projects
