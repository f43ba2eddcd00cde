"""A request becomes a build: exact source, exact target, digest and label."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelfactory import files
from wheelfactory.environments.frameworks import FrameworkFinder, Impossible
from wheelfactory.errors import InputError
from wheelfactory.planning import guesses
from wheelfactory.planning import target as targets
from wheelfactory.planning.packages import Package, find_package, recipe_named
from wheelfactory.planning.requirements import (
    build_requirements,
    marker_environment,
    stated_metadata,
)
from wheelfactory.planning.source import find_source, source_version, with_choices_of
from wheelfactory.sources.git import is_url
from wheelfactory.sources.patches import resolve_patches
from wheelfactory.sources.versions import with_version_tags
from wheelfactory.spec.build import RECIPE_FILE, Build, parse_recipe
from wheelfactory.spec.core_metadata import python_problem
from wheelfactory.spec.digest import input_digest
from wheelfactory.spec.for_model import options_for
from wheelfactory.spec.manifest import Manifest, find_manifest
from wheelfactory.spec.matrix import Request
from wheelfactory.spec.outside_files import hash_named_files
from wheelfactory.spec.provenance import (
    Additions,
    BuilderRecord,
    Expectations,
    Provenance,
    SourceRecord,
)
from wheelfactory.spec.recipe import BuildConfig, Facts, Recipe
from wheelfactory.spec.requirements import read_constraints
from wheelfactory.spec.settings import Settings
from wheelfactory.spec.target import python_version

log = logging.getLogger(__name__)

SOURCE_KEYS = ("githash", "ref", "version", "source", "patch", "framework")


@dataclass
class Resolver:
    """Remembers sources, so that a branch that moves during a run is one commit for all of it."""

    settings: Settings
    fixed_source: SourceRecord | None = None  # To plan one request again.
    quiet: bool = False  # Whether guesses go unsaid, since a plan will say them.
    _packages: dict[str, Package] = field(default_factory=dict)
    _sources: dict[str, SourceRecord] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.manifest: Manifest | None = find_manifest(
            self.settings.manifest, self.settings.project
        )

    def package(self, request: Request) -> Package:
        if (word := request.package) not in self._packages:
            self._packages[word] = find_package(word, self.settings, self.manifest)
        return self._packages[word]

    def builds(self, request: Request) -> Iterator[Build]:
        """Usually one. Variants that each have an sdist of their own are a build each."""
        package = self.package(request)
        request = replace(request, settings=with_choices_of(package, request.settings))
        package = self._with_recipe_of_fork(request, package)
        for variants in self._variant_sets(request, package):
            yield self._resolve(request, package, variants)

    def _with_recipe_of_fork(self, request: Request, package: Package) -> Package:
        """A URL says nothing of what it holds, so the project's own name finds the recipe."""
        if package.recipe or package.distribution or not is_url(package.location or ""):
            return package
        source = self.source(request, package, BuildConfig())
        text = guesses.drafted_recipe(source, self.settings.cache, package.subdirectory)
        name = parse_recipe(text, package.name).name
        if not (recipe := recipe_named(name, self.settings.project)):
            return package
        self._say_once(logging.INFO, f"{source.location} holds {name}: using its recipe")
        return replace(package, name=recipe.name, recipe=recipe)

    def _variant_sets(self, request: Request, package: Package) -> list[tuple[str, ...]]:
        recipe, settings = package.recipe, request.settings
        if not recipe or not recipe.variants:
            if settings.framework and len(settings.packages) == 1:
                fix = "Leave out --framework; --torch and --jax choose versions."
                raise InputError(f"{request.package} has no framework variants", fix)
            return [()]
        chosen = recipe.choose_variants(settings.framework)
        chosen = chosen or _default_variant(recipe, request, package.distribution)
        from_git = settings.githash or settings.ref or settings.source or package.location
        listed = self.manifest and self.manifest.source(recipe.name) and not settings.version
        if from_git or listed or settings.mode == "nightly":
            return [chosen]
        if all(recipe.variants[name].sdist for name in chosen):
            return [(name,) for name in chosen]
        return [chosen]

    def _resolve(self, request: Request, package: Package, variants: tuple[str, ...]) -> Build:
        settings, cache = request.settings, request.settings.cache
        early = BuildConfig()
        if package.recipe:
            early = package.recipe.config(Facts(variants, versions={"version": settings.version}))
        _refuse(early)
        source = self.source(request, package, early)
        recipe = package.recipe or _drafted(request, package, source)

        given = options_for(recipe, settings.for_model, self._options(request, package))
        options = recipe.choose_options(given)
        facts = Facts(variants, options, "sdist" if source.kind == "sdist" else "git")
        version = source_version(source, recipe.config(facts), cache)
        config = recipe.config(replace(facts, versions={"version": version}))
        _refuse(config)
        if not config.version_file and not any("VERSION" in name for name in settings.env):
            source = self._with_tags(source, package.subdirectory or config.subdirectory)

        example = targets.find_example(request, config, self.manifest)
        filled = targets.with_defaults(request, config, example)
        supplied = targets.supplied_frameworks(filled, config, example)
        if not package.recipe:
            _refuse_other_python(source, package.subdirectory, filled)
        own = read_constraints(settings.constraints)
        constraints = (*self._mode_constraints(), *own)
        changed = {key: v for key, v in options.items() if v != recipe.options[key].defaults}
        provenance = Provenance(
            package=recipe.name,
            digest="",
            label_template=settings.label,
            revision=settings.revision,
            source=source.model_copy(update={"version": version}),
            target=targets.make_target(filled, config, supplied, constraints),
            variant=",".join(variants) or None,
            options={key: ",".join(values) or "none" for key, values in changed.items()},
            reduced=any(set(recipe.options[key].defaults) - set(v) for key, v in changed.items()),
            env=settings.env,
            constraints=own,
            recipe_files={RECIPE_FILE: recipe.text},
            builder=BuilderRecord(
                image=example.image,
                supplies_framework=bool(supplied),
                toolchain=_toolchain(settings, bool(supplied)),
            ),
            subdirectory=package.subdirectory,
            added=_additions(settings),
            outside_files=self._outside_files(settings, in_image=bool(example.image)),
        )
        pinned = settings.mode == "pinned"
        build = Build(
            provenance,
            recipe,
            version,
            settings.builder,
            example.venv if supplied else None,
            constraints=constraints,
            pinned=pinned,
            conda_date=self.manifest.conda_date if self.manifest and pinned else None,
            locked=request.locked,
            drafted=not package.recipe,
            wanted_name=package.distribution if not package.recipe else None,
            wanted_version=f"=={settings.version}" if settings.version else package.specifier,
        )
        _refuse_what_was_not_asked(build, package)
        if build.drafted:
            self._say_guess(request, build)
        return sealed(_with_locked_requirements(_completed(build, settings), settings), settings)

    def _with_tags(self, source: SourceRecord, subdirectory: str) -> SourceRecord:
        """For a project that takes its version from git. Finding out may fetch tags."""
        key = repr([source, subdirectory])
        if key not in self._sources:
            self._sources[key] = with_version_tags(source, self.settings.cache, subdirectory)
        return self._sources[key]

    def _say_guess(self, request: Request, build: Build) -> None:
        self._say_once(logging.INFO, guesses.describe(build))
        if flags := guesses.unused_flags(request, build):
            cause = f"nothing in the source of {build.recipe.name} uses that"
            self._say_once(logging.WARNING, f"{' and '.join(flags)} cannot apply: {cause}")

    def _say_once(self, level: int, text: str) -> None:
        if text not in self._said and not self.quiet:
            self._said.add(text)
            log.log(level, "%s", text)

    def _options(self, request: Request, package: Package) -> dict[str, str]:
        """With several packages, an option goes to those that have it."""
        given, others = request.settings.option, request.settings.packages
        mine = package.recipe.options if package.recipe else {}
        if request.package not in others:  # One of a project's many.
            return {key: value for key, value in given.items() if canonicalize_name(key) in mine}
        if len(others) < 2 or not given:
            return given
        recipes = [self.package(replace(request, package=word)).recipe for word in others]
        known = {name for recipe in recipes if recipe for name in recipe.options}
        return {key: value for key, value in given.items() if key in mine or key not in known}

    def source(self, request: Request, package: Package, config: BuildConfig) -> SourceRecord:
        """With the user's patches. Those of the recipe depend on its rules, and come later."""
        if self.fixed_source:
            return self.fixed_source
        settings = request.settings
        python = None
        if package.distribution and not package.recipe:
            python = python_version(request.python or targets.active_environment().target.python)
        choices = [getattr(settings, key) for key in SOURCE_KEYS]
        key = repr([request.package, config.sdist, request.hashes, python, *choices])
        if key not in self._sources:
            source = find_source(package, config, settings, self.manifest, request.hashes, python)
            from_file = settings.origins.get("patch") != "command line"
            own = resolve_patches(
                settings.patch,
                source,
                settings.cache,
                base=settings.project if from_file else Path.cwd(),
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
        return _bounds(self.settings.project)

    def _outside_files(self, settings: Settings, in_image: bool) -> dict[str, str]:
        hashes = {} if in_image else hash_named_files(settings.env, settings.cache)
        # The bounds that we ship only keep known faults out. A project's own choose its tools.
        is_stable = settings.mode not in ("nightly", "pinned")
        bounds = sorted(_bounds(settings.project)) if is_stable else []
        if is_stable and bounds != sorted(_bounds(None)):
            hashes["constraints/build.txt"] = files.digest(bounds)
        return hashes


def _bounds(project: Path | None) -> tuple[str, ...]:
    """The project's constraints/build.txt, else ours."""
    path = files.data_file("constraints", "build.txt", project or Path("/dev/null"))
    return read_constraints([path] if path else [])


def _drafted(request: Request, package: Package, source: SourceRecord) -> Recipe:
    known = guesses.knowledge_of(request, source, package.subdirectory)
    text = guesses.drafted_recipe(source, request.settings.cache, package.subdirectory, known)
    return parse_recipe(text, package.name).model_copy(update={"text": text})


def _additions(settings: Settings) -> Additions:
    try:
        requires = {str(Requirement(line)) for line in settings.with_}
    except InvalidRequirement as error:
        cause = f"--with takes a requirement: {str(error).splitlines()[0]}"
        raise InputError(cause, "Write it like numpy or 'numpy>=2'.") from None
    if settings.conda and settings.toolchain == "system":
        raise InputError("--conda needs the conda toolchain", "Leave out --toolchain system.")
    return Additions(requires=tuple(sorted(requires)), conda=tuple(sorted({*settings.conda})))


def _default_variant(recipe: Recipe, request: Request, distribution: str | None) -> tuple[str, ...]:
    """That of the named sdist, of a flag's framework, of the environment's, or the first."""
    for name, variant in recipe.variants.items():
        if variant.sdist and canonicalize_name(variant.sdist) == distribution:
            return (name,)
    names = [name for name in ("torch", "jax") if getattr(request, name)]
    if not names:
        example = targets.find_example(request, BuildConfig(), None)
        seen = example.probe or targets.active_environment()
        names = [framework.name for framework in seen.target.frameworks][:1]
    fitting = [key for key, each in recipe.variants.items() if set(each.frameworks) & set(names)]
    return tuple(fitting or list(recipe.variants)[:1])


def _toolchain(settings: Settings, supplied: bool) -> Literal["conda", "system"]:
    """A recipe's own image, if it holds the framework, holds the CUDA libraries that fit it."""
    chosen = settings.base_image or settings.match or "toolchain" in settings.origins
    return "system" if supplied and not chosen else settings.toolchain


def _refuse(config: BuildConfig) -> None:
    if config.refuse:
        raise Impossible(config.refuse)


def _refuse_other_python(source: SourceRecord, subdirectory: str, request: Request) -> None:
    if source.patches or not request.python:
        return  # A patch may lift the limit. The build checks again, before it compiles.
    metadata = stated_metadata(source, subdirectory, request.settings.cache)
    if problem := python_problem(metadata, python_version(request.python)):
        raise Impossible(problem, "Change --python, or choose another version.")


def _refuse_what_was_not_asked(build: Build, package: Package) -> None:
    if package.marker and not Marker(package.marker).evaluate(marker_environment(build)):
        raise Impossible(f"{package.name} is only asked for where {package.marker}")
    if build.version and (problem := build.version_problem(build.version)):
        raise InputError(problem, "Ask for one version, or name the commit with --githash.")


def _completed(build: Build, settings: Settings) -> Build:
    """Add what depends on the rules that now apply: patches and expectations."""
    config, recipe, source = build.config, build.recipe, build.provenance.source
    _refuse(config)
    if config.patches and not recipe.folder:
        raise InputError(f"the recipe of {recipe.name} has patches but no folder")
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
    return build.updated(
        source=source.model_copy(update={"patches": patches + source.patches}),
        expect=expect,
        label_template=settings.label if config.labelled else "",
    )


def _with_locked_requirements(build: Build, settings: Settings) -> Build:
    """Build against a project's own version of a library, such as numpy, but not of a tool."""
    if not build.locked:
        return build
    tools = {canonicalize_name(Requirement(line).name) for line in _bounds(None)}
    locked = {canonicalize_name(each.name): each for each in map(Requirement, build.locked)}
    pins = set()
    for declared in build_requirements(build, settings.cache):
        name = canonicalize_name(declared.name)
        if name in locked and name not in tools:
            versions = [each.version for each in locked[name].specifier]
            if all(declared.specifier.contains(each, prereleases=True) for each in versions):
                pins.add(str(locked[name]))
    build = build.updated(constraints=(*build.provenance.constraints, *sorted(pins)))
    return replace(build, constraints=(*build.constraints, *sorted(pins)))


def sealed(build: Build, settings: Settings) -> Build:
    """With its digest, which is the same on every platform, so that one pin serves them all."""
    target = build.target
    if not build.provenance.builder.supplies_framework:
        finder = FrameworkFinder(settings.cache, settings.torch_index, build.constraints)
        target = finder.as_on_primary_machine(target)
    return build.updated(digest=input_digest(build.updated(target=target)))
