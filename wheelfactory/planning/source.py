"""Which recipe, and which exact source, a request means."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from wheelfactory import __version__
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError, WheelfactoryError
from wheelfactory.planning.modes import resolve_entry
from wheelfactory.sources.git import is_url
from wheelfactory.sources.resolve import latest_release_tag, read_file, resolve_git, resolve_sdist
from wheelfactory.spec.build import parse_recipe
from wheelfactory.spec.manifest import Manifest
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.recipe import BuildConfig, Recipe, find_recipe, load_recipe
from wheelfactory.spec.settings import Settings


@dataclass(frozen=True)
class Package:
    """What a TARGET names: a recipe, or else the place of a project that has none."""

    name: str
    recipe: Recipe | None = None
    location: str | None = None


def find_package(word: str, settings: Settings, manifest: Manifest | None) -> Package:
    path = Path(word).expanduser()
    if word.endswith(".toml") and path.name != "pyproject.toml":
        recipe = load_recipe(path)
    elif is_url(word) or "/" in word or word.startswith((".", "~")):
        is_project = any((path / name).exists() for name in ("pyproject.toml", "setup.py"))
        if is_project or not (path / "recipe.toml").is_file():
            return Package(word, location=word)
        recipe = load_recipe(path)
    else:
        try:
            recipe = find_recipe(word, settings.project)
        except InputError as error:
            listed = manifest and manifest.source(word)
            if not error.cause.startswith("there is no recipe") or not (listed or path.exists()):
                raise
            return Package(word, location=None if listed else word)
    return Package(recipe.name, recipe)


def find_source(
    package: Package, config: BuildConfig, settings: Settings, manifest: Manifest | None
) -> SourceRecord:
    """Flags first, then the manifest, then the mode. With none of them, the latest release."""
    cache, recipe = settings.cache, package.recipe
    upstream = recipe.git if recipe else None
    if upstream and recipe and recipe.folder and not is_url(upstream):
        upstream = str(recipe.folder / upstream)
    names = [package.name, *(recipe.aliases if recipe else ())]
    entry = manifest.source(*names) if manifest and not package.location else None
    by_flag = settings.githash or settings.ref or settings.version or settings.source
    if manifest and entry and not by_flag:
        mode = settings.mode or ("nightly" if entry.floating else "pinned")
        name = next(name for name in names if manifest.source(name))
        return resolve_entry(name, manifest, mode, cache, upstream=upstream)
    if settings.mode == "pinned" and not (settings.githash or settings.version):
        fix = "Add it to manifest.toml and run `wheelfactory bump`, or pass --githash."
        raise InputError(f"--mode pinned: nothing pins the source of {package.name}", fix)
    given = settings.source or package.location
    floats = not (settings.githash or settings.ref or settings.version)
    release = bool(settings.version) or (floats and not given and settings.mode != "nightly")
    if release and config.sdist and not given:
        return resolve_sdist(config.sdist, settings.version, cache)
    if not (location := given or (entry and entry.url) or upstream):
        raise InputError(f"{package.name} has no git repository", "Pass --source or --version.")
    if settings.version:
        return _tagged(location, settings.version, cache)
    ref = settings.ref
    if floats and (settings.mode == "stable" or (release and is_url(location))):
        ref = _latest_tag(location, cache, required=settings.mode == "stable")
    return resolve_git(
        location, cache, githash=settings.githash, ref=ref, dirty=settings.dirty, upstream=upstream
    )


def _latest_tag(location: str, cache: Cache, required: bool) -> str | None:
    try:
        return latest_release_tag(location, cache)
    except InputError:
        if required:
            raise
        return None


def _tagged(location: str, version: str, cache: Cache) -> SourceRecord:
    short = re.sub(r"^(\d+\.\d+)\.0$", r"\1", version)
    tags = list(dict.fromkeys([f"v{version}", f"v{short}", version, short]))
    for tag in tags:
        try:
            return resolve_git(location, cache, ref=tag)
        except InputError as error:
            last: WheelfactoryError = error
    raise InputError(f"no tag for version {version} ({', '.join(tags)}): {last.cause}", last.fix)


def drafted_recipe(source: SourceRecord, cache: Cache) -> str:
    """The text of the recipe that a project without one is built by."""

    def look() -> str:
        import tomlkit

        from wheelfactory.planning.drafts import draft
        from wheelfactory.sources.tree import source_tree

        tree, _ = source_tree(source, cache, lambda _: None)
        return tomlkit.dumps(draft(tree, source.location))

    key = [source.commit, source.sha256, [patch.sha256 for patch in source.patches], __version__]
    return Cache(cache.root).remember("a drafted recipe", key, look)


def recipe_for(package: Package, source: SourceRecord, cache: Cache) -> tuple[Recipe, str]:
    if package.recipe:
        return package.recipe, package.recipe.text
    text = drafted_recipe(source, cache)
    return parse_recipe(text, package.name), text


def source_version(source: SourceRecord, config: BuildConfig, cache: Cache) -> str | None:
    if source.kind == "sdist" and source.version:
        return source.version
    if not config.version_file:
        return None
    texts = (read_file(source, name, cache) for name in config.version_file)
    found = re.search(config.version_pattern, next(filter(None, texts), ""))
    try:
        return Version(found[1] if found else "").public
    except (InvalidVersion, IndexError):
        raise InputError(
            f"{' or '.join(config.version_file)} of {source.location} holds no version",
            "Check the source and commit, or the recipe's version-file and version-pattern.",
        ) from None
