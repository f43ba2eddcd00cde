"""Which exact source a request means."""

import difflib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelfactory.cache import Cache
from wheelfactory.errors import InputError, NotFound
from wheelfactory.planning.guesses import drafted_recipe
from wheelfactory.planning.modes import resolve_entry
from wheelfactory.planning.packages import Package, find_package
from wheelfactory.sources.git import is_url
from wheelfactory.sources.resolve import latest_release_tag, read_file, resolve_git, resolve_sdist
from wheelfactory.sources.sdist import is_archive
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.manifest import Manifest
from wheelfactory.spec.provenance import SourceRecord
from wheelfactory.spec.recipe import BuildConfig, all_recipes
from wheelfactory.spec.settings import Settings

__all__ = ["drafted_recipe", "find_package", "find_source", "source_version", "with_choices_of"]


def with_choices_of(package: Package, settings: Settings) -> Settings:
    """The settings, with the version or the ref that the TARGET itself names.

    It beats the settings file. A flag may narrow it, to one commit or one version, and no more.
    """
    if not (package.ref or package.specifier):
        return settings
    choices = ("githash", "ref", "version")
    from_file = [key for key in choices if settings.is_from_file(key)]
    settings = settings.model_copy(update=dict.fromkeys(from_file))
    if package.ref and (settings.version or settings.ref not in (None, package.ref)):
        flag = "--version" if settings.version else "--ref"
        raise InputError(f"@{package.ref} and {flag} both choose the source", "Give only one.")
    if settings.version and not SpecifierSet(package.specifier).contains(settings.version, True):
        raise InputError(f"--version {settings.version} is not {package.specifier}", "Give one.")
    if settings.githash or settings.ref or settings.version:
        return settings
    return settings.model_copy(update={"ref": package.ref, "version": package.exact_version})


def find_source(
    package: Package,
    config: BuildConfig,
    settings: Settings,
    manifest: Manifest | None,
    hashes: Sequence[str] = (),
    python: str | None = None,
) -> SourceRecord:
    """Flags first, then the manifest, then the mode. With none of them, the latest release."""
    cache, recipe = settings.cache, package.recipe
    upstream = recipe.git if recipe else None
    if upstream and recipe and recipe.folder and not is_url(upstream):
        upstream = str(recipe.folder / upstream)
    given = settings.source or package.location
    from_git = settings.githash or settings.ref
    floats = not (from_git or settings.version)

    names = [package.name, *(recipe.aliases if recipe else ())]
    entry = manifest.source(*names) if manifest and not package.location else None
    if manifest and entry and floats and not given:
        mode = settings.mode or ("nightly" if entry.floating else "pinned")
        name = next(name for name in names if manifest.source(name))
        return resolve_entry(name, manifest, mode, cache, upstream=upstream)
    if settings.mode == "pinned" and not _is_pinned(given, settings, hashes):
        fix = "Add it to manifest.toml and run `wheelfactory bump`, or pass --githash."
        raise InputError(f"--mode pinned: nothing pins the source of {package.name}", fix)
    if given and is_archive(given) and not from_git:
        return resolve_sdist(given, None, cache, hashes=hashes)

    location = given or (entry and entry.url) or upstream
    sdist = config.sdist or (entry and entry.sdist)
    if hashes or not (location or recipe):  # A hash can only be that of an index's file.
        sdist = sdist or package.distribution or package.name
    # A nightly is the default branch, if there is a repository and no release was asked for.
    is_nightly = settings.mode == "nightly" and bool(location) and not package.specifier
    is_release = bool(settings.version) or (floats and not given and not is_nightly)
    if is_release and sdist and not given:
        return _release(sdist, package, settings, hashes, python)
    if not location:
        raise InputError(f"{package.name} has no git repository", "Pass --source or --version.")
    if settings.version:
        return _tagged(location, settings.version, cache)
    ref = settings.ref
    if floats and (settings.mode == "stable" or (is_release and is_url(location))):
        ref = _latest_tag(location, cache, required=settings.mode == "stable")
    return resolve_git(
        location, cache, githash=settings.githash, ref=ref, dirty=settings.dirty, upstream=upstream
    )


def refuse_keys_in(source: SourceRecord, settings: Settings) -> None:
    """The package's code reads its whole source, and could copy a key there into the wheel."""
    if source.kind == "sdist" or is_url(source.location):
        return
    names = [name for index in settings.indexes.values() for name in (index.sign, index.key_file)]
    for name in filter(None, [settings.sign, *names]):
        # `sign` may also be a URI, or the key itself.
        paths = (base / os.path.expanduser(name) for base in (settings.project, Path.cwd()))
        for key in (path.resolve() for path in paths if os.path.isfile(path)):
            if not key.is_relative_to(source.location):
                continue
            tree, _ = source_tree(source.model_copy(update={"patches": ()}), settings.cache)
            if (tree / key.relative_to(source.location)).exists():
                raise InputError(
                    f"the key {key} is a part of the source, which the package's code can read",
                    f"Move it out of {source.location}. If it was committed, replace the key.",
                )


def _is_pinned(location: str | None, settings: Settings, hashes: Sequence[str]) -> bool:
    is_commit = re.fullmatch(r"[0-9a-fA-F]{40}", settings.ref or "")
    has_hash = hashes or "#sha256=" in (location or "")
    return bool(settings.githash or settings.version or is_commit or has_hash)


def _release(
    sdist: str, package: Package, settings: Settings, hashes: Sequence[str], python: str | None
) -> SourceRecord:
    specifier = "" if settings.version else package.specifier
    if not package.recipe and not settings.version:
        specifier = specifier or ">=0"  # As with pip, the newest that supports this Python.
    try:
        return resolve_sdist(
            sdist,
            settings.version,
            settings.cache,
            specifier=specifier,
            hashes=hashes,
            python=python if specifier else None,
        )
    except NotFound as error:
        if package.recipe:
            raise
        names = [name for recipe in all_recipes(settings.project) for name in recipe.names()]
        near = difflib.get_close_matches(canonicalize_name(sdist), names, n=1, cutoff=0.8)
        fix = f"{suggestion(sdist, near)} {error.fix}" if near else error.fix
        raise NotFound(error.cause, fix) from None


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
            last = error
    raise InputError(f"no tag for version {version} ({', '.join(tags)}): {last.cause}", last.fix)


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
