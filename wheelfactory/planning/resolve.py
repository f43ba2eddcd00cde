"""A request becomes a build: exact source, exact target, digest and label."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from wheelfactory import files
from wheelfactory.errors import InputError
from wheelfactory.planning import target as targets
from wheelfactory.planning.source import (
    Package,
    find_package,
    find_source,
    recipe_for,
    source_version,
)
from wheelfactory.planning.target import Impossible
from wheelfactory.sources.patches import resolve_patches
from wheelfactory.spec.build import RECIPE_FILE, Build
from wheelfactory.spec.digest import input_digest
from wheelfactory.spec.manifest import Manifest, find_manifest
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.provenance import BuilderRecord, Expectations, Provenance, SourceRecord
from wheelfactory.spec.recipe import BuildConfig, Facts, Recipe
from wheelfactory.spec.requirements import read_constraints
from wheelfactory.spec.settings import Settings

SOURCE_KEYS = ("githash", "ref", "version", "source", "patch", "framework")


@dataclass
class Resolver:
    """Remembers sources, so that a branch that moves during a run is one commit for all of it."""

    settings: Settings
    _packages: dict[str, Package] = field(default_factory=dict)
    _sources: dict[str, SourceRecord] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.manifest: Manifest | None = find_manifest(
            self.settings.manifest, self.settings.project
        )

    def package(self, request: Request) -> Package:
        if (word := request.package) not in self._packages:
            self._packages[word] = find_package(word, self.settings, self.manifest)
        return self._packages[word]

    def variant_sets(self, request: Request) -> Iterator[tuple[str, ...]]:
        """One build has all the chosen variants, unless each of them has an sdist of its own."""
        recipe, settings = self.package(request).recipe, request.settings
        if not recipe or not recipe.variants:
            if settings.framework and len(settings.packages) == 1:
                fix = "Leave out --framework; --torch and --jax choose versions."
                raise InputError(f"{request.package} has no framework variants", fix)
            yield ()
            return
        chosen = recipe.choose_variants(settings.framework) or _default_variant(recipe, request)
        from_git = settings.githash or settings.ref or settings.source or settings.mode == "nightly"
        listed = self.manifest and self.manifest.source(recipe.name) and not settings.version
        if not (from_git or listed) and all(recipe.variants[name].sdist for name in chosen):
            yield from ((name,) for name in chosen)
        else:
            yield chosen

    def resolve(self, request: Request, variants: tuple[str, ...]) -> Build:
        settings, package = request.settings, self.package(request)
        given = self._options(request, package)
        known = Facts(variants, versions={"version": settings.version})
        early = package.recipe.config(known) if package.recipe else BuildConfig()
        _refuse(early)
        source = self._source(package, early, settings)
        recipe, text = recipe_for(package, source, settings.cache)
        options = recipe.choose_options(given)
        facts = Facts(variants, options, "sdist" if source.kind == "sdist" else "git")
        version = source_version(source, recipe.config(facts), settings.cache)
        config = recipe.config(replace(facts, versions={"version": version}))
        _refuse(config)

        example = targets.find_example(request, config, self.manifest)
        request = targets.with_defaults(request, config, example)
        supplied = targets.supplied_frameworks(request, config, example)
        own = read_constraints(settings.constraints)
        constraints = (*self._mode_constraints(), *own)
        changed = {key: v for key, v in options.items() if v != recipe.options[key].defaults}
        provenance = Provenance(
            package=recipe.name,
            digest="",
            label_template=settings.label,
            revision=settings.revision,
            source=source.model_copy(update={"version": version}),
            target=targets.make_target(request, config, supplied, constraints),
            variant=",".join(variants) or None,
            options={key: ",".join(values) or "none" for key, values in changed.items()},
            reduced=any(set(recipe.options[key].defaults) - set(v) for key, v in changed.items()),
            env=settings.env,
            constraints=own,
            recipe_files={RECIPE_FILE: text},
            builder=BuilderRecord(
                image=example.image,
                supplies_framework=bool(supplied),
                toolchain=_toolchain(settings, bool(supplied)),
            ),
        )
        venv, pinned = example.venv if supplied else None, settings.mode == "pinned"
        build = Build(
            provenance,
            recipe,
            version,
            settings.builder,
            venv,
            constraints=constraints,
            pinned=pinned,
            conda_date=self.manifest.conda_date if self.manifest and pinned else None,
        )
        return _sealed(build, settings)

    def _options(self, request: Request, package: Package) -> dict[str, str]:
        """With several packages, an option goes to those that have it."""
        given, others = request.settings.option, request.settings.packages
        if len(others) < 2 or not given:
            return given
        recipes = [self.package(replace(request, package=word)).recipe for word in others]
        known = {name for recipe in recipes if recipe for name in recipe.options}
        mine = package.recipe.options if package.recipe else {}
        return {key: value for key, value in given.items() if key in mine or key not in known}

    def _source(self, package: Package, config: BuildConfig, settings: Settings) -> SourceRecord:
        key = repr([package.name, config.sdist, *(getattr(settings, key) for key in SOURCE_KEYS)])
        if key not in self._sources:
            source = find_source(package, config, settings, self.manifest)
            from_file = settings.origins.get("patch") != "command line"
            own = resolve_patches(
                settings.patch,
                source,
                settings.cache,
                base=settings.project if from_file else settings.project.cwd(),
                upstream=package.recipe.git if package.recipe else None,
            )
            self._sources[key] = source.model_copy(update={"patches": source.patches + own})
        return self._sources[key]

    def _mode_constraints(self) -> tuple[str, ...]:
        if self.settings.mode == "nightly":
            return ()
        if self.settings.mode == "pinned":
            lock = self.manifest.lock if self.manifest else None
            return read_constraints([lock] if lock and lock.exists() else [])
        shipped = files.data_file("constraints", "build.txt", self.settings.project)
        return read_constraints([shipped] if shipped else [])


def _default_variant(recipe: Recipe, request: Request) -> tuple[str, ...]:
    """The framework that a flag names, else one that the environment has, else the first."""
    names = [name for name in ("torch", "jax") if getattr(request, name)]
    if not names:
        example = (
            targets.find_example(request, BuildConfig(), None).probe or targets.active_environment()
        )
        names = [framework.name for framework in example.frameworks][:1]
    fitting = [key for key, each in recipe.variants.items() if set(each.frameworks) & set(names)]
    return tuple(fitting or list(recipe.variants)[:1])


def _toolchain(settings: Settings, supplied: bool) -> Literal["conda", "system"]:
    """A recipe's own image, if it holds the framework, holds the CUDA libraries that fit it."""
    chosen = settings.base_image or settings.match or "toolchain" in settings.origins
    return "system" if supplied and not chosen else settings.toolchain


def _refuse(config: BuildConfig) -> None:
    if config.refuse:
        raise Impossible(config.refuse)


def _sealed(build: Build, settings: Settings) -> Build:
    """Add what depends on the rules that now apply: patches, expectations and the digest."""
    config, recipe, provenance = build.config, build.recipe, build.provenance
    _refuse(config)
    if config.patches and not recipe.folder:
        raise InputError(f"the recipe of {recipe.name} has patches but no folder")
    source = provenance.source
    patches = resolve_patches(
        config.patches,
        source,
        settings.cache,
        base=recipe.folder or settings.project,
        upstream=recipe.git,
    )
    expect = Expectations(
        binaries=config.binaries,
        imports=config.imports,
        requires=tuple(map(build.fill, config.run_requires)),
        preload=config.preload,
        external_libraries=config.external_libraries,
        gpu_code=config.gpu_code and bool(build.target.cuda),
        debug_info=settings.debug_info,
        smoke_test=recipe.read(config.smoke_test) if config.smoke_test else None,
    )
    update = {
        "source": source.model_copy(update={"patches": patches + source.patches}),
        "expect": expect,
        "label_template": settings.label if config.labelled else "",
    }
    build = build.updated(**update)
    return build.updated(digest=input_digest(build))
