"""From an image of the matrix to its plan. Each mode and device is resolved by itself."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory import __version__, files
from wheelfactory.downstream.catalog import Catalog
from wheelfactory.downstream.choose import NothingFitsError
from wheelfactory.downstream.images.bases import Base, Bases
from wheelfactory.downstream.images.inputs import read_inputs, shipped_bounds
from wheelfactory.downstream.images.lock import ImageLock, find_lock
from wheelfactory.downstream.images.manifest_pins import ManifestPins
from wheelfactory.downstream.images.plans import Plan, PlanWriter
from wheelfactory.downstream.images.request import Image, Request
from wheelfactory.downstream.images.resolver import Inputs, Resolver
from wheelfactory.downstream.supply import Origin, ProjectPins, Row
from wheelfactory.downstream.wanted import recipe_for
from wheelfactory.environments.frameworks import Impossible
from wheelfactory.errors import InputError
from wheelfactory.indexes import open_index
from wheelfactory.project import Kind
from wheelfactory.project.questions import name_of
from wheelfactory.spec import locks
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.manifest import Manifest
from wheelfactory.spec.recipe import all_recipes


class Builder(Protocol):
    """Builds into the wheelhouse, for --build-missing."""

    def package(self, keywords: Mapping[str, Any]) -> None: ...

    def project(self, pins: ProjectPins) -> None: ...


@dataclass
class Planner:
    request: Request
    manifest: Manifest
    bases: Bases
    _pins: dict[str, ManifestPins] = field(default_factory=dict)  # By mode.

    def __post_init__(self) -> None:
        settings = self.request.settings
        self.recipes = all_recipes(settings.project)
        known = {name for recipe in self.recipes for name in recipe.options}
        for name in settings.option:
            if canonicalize_name(name) not in known and settings.is_flag("option"):
                raise InputError(f"no recipe has the option {name!r}", suggestion(name, known))
        self.catalog = Catalog(
            open_index(self.request.table.index, settings.index_options), settings.cache
        )

    def inputs(self, image: Image, base: Base) -> Inputs:
        """Nothing is looked up yet. Raises Impossible if the image is excluded or cannot be."""
        request, target = self.request, base.target_for(image)
        project = read_inputs(request, image)
        names = [*map(name_of, project.requirements), *image.contents.packages]
        names += [each.name for name in names if (each := recipe_for(name, self.recipes))]
        if request.excludes(replace(image, python=target.python, cuda=target.cuda), names):
            raise Impossible("the image is excluded", "See [[exclude]] in wheelfactory.toml.")
        cache = request.settings.cache
        pins = self._pins.setdefault(
            image.mode, ManifestPins(self.manifest, image.mode, self.recipes, cache)
        )
        return Inputs(request, image, base, target, project, pins, ImageLock(), self.catalog, {})

    def plan(
        self, inputs: Inputs, previous: Mapping[str, Any], builder: Builder | None = None
    ) -> tuple[Plan, list[str]]:
        """Also the notices. `previous` is the last plan, whose versions stay if nothing changed."""
        if inputs.image.mode == "pinned":
            inputs = replace(inputs, lock=find_lock(self.manifest, inputs.image, inputs.target))
        fingerprint = self.fingerprint(inputs)
        if previous.get("inputs") == fingerprint:
            if self._still_holds(previous, inputs):
                return Plan(replace(inputs.image, cuda=previous["cuda"]), dict(previous)), []
            inputs = replace(inputs, prefer=locks.versions("\n".join(previous.get("resolved", ()))))
        if builder:
            resolver, pins = self._resolve_and_build(inputs, builder)
        else:
            resolver, pins = self.resolve(inputs)
        plan = PlanWriter(resolver, pins).plan()
        plan.document.update(selection=self.selection(inputs.image), inputs=fingerprint)
        plan.document["offered"] = self._offered(plan.document)
        return plan, [*resolver.notices, *self._namesakes(resolver, pins)]

    def _still_holds(self, previous: Mapping[str, Any], inputs: Inputs) -> bool:
        """After a change to the code alone, nothing is resolved. Local files may have changed."""
        lines = inputs.project.requirements
        is_local = any(not line.requirement or "file:" in line.text for line in lines)
        if is_local or previous.get("files", True) or self.catalog.index.trust:
            return False
        return bool(previous.get("offered") == self._offered(previous))

    def _offered(self, document: Mapping[str, Any]) -> str:
        """Changes when the wheels of ours that this plan could take do."""
        names = [Requirement(line).name for line in document["resolved"]] + document["excludes"]
        offered = [
            (wheel.file.filename, bool(wheel.file.yanked), bool(wheel.file.failed))
            for name in self.catalog.held(names)
            for wheel in self.catalog.published(name)
        ]
        settings = self.request.settings
        built = sorted(path.name for path in settings.out.glob("*.whl"))
        ways = [self.request.table.build_missing, settings.torch_index]
        return files.digest([sorted(offered), built, ways])[:16]

    def _namesakes(self, resolver: Resolver, pins: ProjectPins) -> Iterator[str]:
        """A notice for each public release that has the name of a source or a fork of ours."""
        names = [
            row.package.name
            for row in pins.rows
            if row.package.kind is Kind.INDEX and not row.package.index and not row.package.is_own
            if row.origin is not Origin.OURS
        ]
        held = self.catalog.held(names)
        for name in names:
            if name in held and any(wheel.commit for wheel in self.catalog.wheels(name)):
                yield f"{name} is the public release: the project rules out our wheels of it"
            elif resolver.inputs.manifest.is_source(name) and name not in held:
                yield f"{name} is the public release: our index has no wheel of the manifest's"

    def resolve(
        self, inputs: Inputs, may_lack_wheels: bool = False
    ) -> tuple[Resolver, ProjectPins]:
        """A CUDA version that nobody stated gives way to that of the project's own torch."""
        try:
            resolver = Resolver(inputs)
            return resolver, resolver.resolve(may_lack_wheels)
        except Impossible:
            if inputs.image.cuda or not inputs.target.cuda:
                raise
        resolver = Resolver(replace(inputs, target=inputs.target.model_copy(update={"cuda": None})))
        pins = resolver.resolve(may_lack_wheels)
        if not pins.target.cuda:
            raise Impossible(
                "the project's torch has no CUDA", "Use --device cpu, or another torch."
            )
        return resolver, pins

    def selection(self, image: Image) -> str:
        """Tells apart runs that were given different files or flags."""
        contents, context = image.contents, self.request.context
        paths = [
            os.path.relpath(p, context) for p in (*contents.requirements, *contents.constraints)
        ]
        stated = contents.model_dump(mode="json", exclude={"requirements", "constraints"})
        frameworks = [each.name + each.version for each in image.frameworks]
        return files.digest([paths, stated, frameworks, image.python, self.request.table.vendor])[
            :16
        ]

    def fingerprint(self, inputs: Inputs) -> str:
        """Changes with all that the user can change. For nightly mode, also each day."""
        project, image = inputs.project, inputs.image
        lines = [*project.requirements, *project.constraints, *project.overrides, *project.options]
        lines += shipped_bounds(self.request, image)
        paths = [*image.contents.requirements, self.manifest.path]
        facts: list[object] = [
            __version__,
            self.selection(image),
            [(line.text, line.hashes) for line in lines],
            [files.sha256(path) for path in paths if path.is_file()],
            inputs.target.model_dump(mode="json"),
            inputs.base.reference,
            self.catalog.index.simple_url().replace(self.request.context.as_uri(), ""),
        ]
        settings = self.request.settings
        if settings.option or settings.for_model:
            models = [files.sha256(path) for path in settings.for_model if path.is_file()]
            facts.append([settings.option, models])
        if image.mode == "pinned":
            facts.append(locks.read_locks(self.manifest.folder))
        if image.mode == "nightly":
            facts.append(time.strftime("%Y-%m-%d", time.gmtime()))
        return files.digest(facts)[:16]

    def _resolve_and_build(self, inputs: Inputs, builder: Builder) -> tuple[Resolver, ProjectPins]:
        """Each missing package gets one build. A new wheel may require another package in turn."""
        wheelhouse = self.request.settings.out
        attempted: set[str] = set()
        while True:
            try:
                resolver, pins = self.resolve(inputs)
            except NothingFitsError as error:
                if not error.build or not error.wanted or error.wanted.name in attempted:
                    raise
                attempted.add(error.wanted.name)
                builder.package(error.build)
                self.catalog.add_wheelhouse(wheelhouse, error.wanted.projects)
                continue
            missing = [row for row in pins.of(Origin.BUILD) if row.package.name not in attempted]
            names = self._build_some(missing, resolver, pins, builder)
            if not names:
                return resolver, pins
            attempted.update(names)
            self.catalog.add_wheelhouse(wheelhouse, names)

    def _build_some(
        self, missing: list[Row], resolver: Resolver, pins: ProjectPins, builder: Builder
    ) -> list[str]:
        """The manifest's packages, else other sources, else local folders. Returns their names."""
        sources = resolver.redirects.sources
        if listed := [row.package.name for row in missing if row.package.name in sources]:
            for name in listed:  # Only a build through the manifest has its patches.
                builder.package(resolver.build_keywords(name, pins.environment))
            return listed
        rows = [row for row in missing if row.package.kind is not Kind.FOLDER]
        supplier = pins.supplier
        if not rows:
            # The project itself goes in as the image's code. No manifest pins another folder.
            rows = [row for row in missing if row.package.url != self.request.context.as_uri()]
            unpinned = supplier.settings.model_copy(update={"mode": None})
            supplier = replace(supplier, settings=unpinned)
        if rows:
            with_wheels = [row for row in pins.rows if row.origin is not Origin.BUILD]
            builder.project(replace(pins, supplier=supplier, rows=(*with_wheels, *rows)))
        return [row.package.name for row in rows]
