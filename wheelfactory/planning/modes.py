"""What each mode takes: the source of a manifest's entry, and only pinned build requirements."""

import posixpath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelfactory.cache import Cache
from wheelfactory.environments.uv.installer import Installer, framework_requirement
from wheelfactory.errors import InputError
from wheelfactory.planning.requirements import declared_requirements
from wheelfactory.sources.patches import resolve_patches
from wheelfactory.sources.resolve import latest_release_tag, read_file, resolve_git, resolve_sdist
from wheelfactory.sources.tree import source_tree
from wheelfactory.spec.builds.build import Build
from wheelfactory.spec.builds.provenance import Provenance, SourceRecord
from wheelfactory.spec.locks import exactly_pinned, require_pins
from wheelfactory.spec.manifest import RUN_BUMP, Dependency, Entry, Manifest, Source
from wheelfactory.spec.options import RunOptions

PROJECT_FILES = ("pyproject.toml", "setup.py")


def resolve_entry(
    name: str, manifest: Manifest, mode: str, cache: Cache, *, upstream: str | None = None
) -> SourceRecord:
    """Resolve a manifest's entry, with its patches. For a fork, `upstream` is its parent."""
    entry = manifest.entry(name)
    if entry is None:
        raise InputError(f"{manifest.path} has no [sources.{name}]", f"Add it. {RUN_BUMP}")
    if mode == "pinned" and entry.missing_pins:
        raise InputError(f"{manifest.path}: {name} has no {entry.missing_pins[0]}", RUN_BUMP)
    upstream = entry.upstream or upstream
    record = _unpatched(entry, mode, cache, upstream)
    specs = entry.patches if mode == "pinned" else entry.live_patches
    patches = resolve_patches(specs, record, cache, base=manifest.folder, upstream=upstream)
    return record.model_copy(update={"patches": patches})


def entry_requirement(name: str, manifest: Manifest, mode: str, cache: Cache) -> str | None:
    """A git entry as an installer takes it. None if its repository is no Python project.

    No URL can say "with these patches", so a patched entry is a folder in the cache.
    """
    entry = manifest.entry(name)
    record = resolve_entry(name, manifest, mode, cache)
    assert entry
    inside = (entry.subdirectory or "") if isinstance(entry, Dependency) else ""
    if record.patches:
        folder = source_tree(record, cache)[0] / inside
        is_project = any((folder / file).is_file() for file in PROJECT_FILES)
        return f"{name} @ {folder.as_uri()}" if is_project else None
    if not is_python_project(record, inside, cache):
        return None
    return entry.model_copy(update={"commit": record.commit}).requirement(name)


def is_python_project(record: SourceRecord, subdirectory: str, cache: Cache) -> bool:
    paths = (posixpath.join(subdirectory, file) for file in PROJECT_FILES)
    return any(read_file(record, path, cache) is not None for path in paths)


def require_pinned_requirements(
    build: Build, recorded: Provenance | None, run_options: RunOptions
) -> None:
    """Refuse an existing wheel wherever pinned mode would refuse to build it.

    The mode is no input, so a nightly of the same commit has the name of the pinned build.
    """
    exact = exactly_pinned(build.constraints) | build.provenance.built_against.keys()
    used = set(map(_name, recorded.builder.requirements)) if recorded else set()
    if used and used <= exact:
        return

    # As the build would resolve them today: the wheel may have used a package that is now gone.
    target = build.target
    installer = Installer(target, run_options.cache, run_options.torch_index)
    is_supplied = build.provenance.builder.supplies_framework
    frameworks = [framework_requirement(each, target.cuda) for each in target.frameworks]
    if is_supplied:
        frameworks = []
    exact |= set(map(_name, installer.lock(frameworks, build.constraints)))
    if used and used <= exact:
        return
    wanted = build.requirements_to_install(declared_requirements(build, run_options.cache))
    not_on_index = set(build.provenance.built_against)
    if is_supplied:
        not_on_index |= target.framework_names
    locked = installer.lock([*frameworks, *wanted], build.constraints, exclude=sorted(not_on_index))
    if is_supplied and recorded:  # The base image had the others.
        locked = tuple(line for line in locked if _name(line) in used)
    require_pins(locked, exact)


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _unpatched(entry: Entry, mode: str, cache: Cache, upstream: str | None) -> SourceRecord:
    if isinstance(entry, Source) and entry.sdist:
        if mode != "pinned":
            return resolve_sdist(entry.sdist, None, cache)
        return SourceRecord(
            kind="sdist", location=entry.sdist, version=entry.version, sha256=entry.sha256
        )
    url = str(entry.url)
    if mode == "pinned":
        return resolve_git(url, cache, githash=entry.commit, upstream=upstream)
    ref = latest_release_tag(url, cache) if mode == "stable" else entry.ref or "HEAD"
    return resolve_git(url, cache, ref=ref, upstream=upstream)
