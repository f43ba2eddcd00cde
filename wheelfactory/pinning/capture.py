"""Pin what a wheel was built from: write its provenance into the manifest and the lock."""

from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

import tomlkit

from wheelfactory import files
from wheelfactory.environments import conda
from wheelfactory.environments.container import DEFAULT_BASE
from wheelfactory.errors import InputError
from wheelfactory.pinning.draft import Change, Draft, patch_table
from wheelfactory.pinning.image_digests import full_name
from wheelfactory.planning.packages import recipe_named
from wheelfactory.sources.git import locate
from wheelfactory.spec import locks
from wheelfactory.spec.builds.build import RECIPE_FILE, parse_recipe
from wheelfactory.spec.builds.provenance import PatchRecord, Provenance
from wheelfactory.spec.manifest import Source, canonical, split_patch
from wheelfactory.spec.options import RunOptions
from wheelfactory.spec.targets.target import Framework
from wheelfactory.wheels.reading.archive import read_wheel


def capture(path: Path, wheel: Path, run_options: RunOptions, images: Sequence[str] = ()) -> Draft:
    """Draft a manifest that pins what a wheel records. `images` are tags its base may have had."""
    provenance = read_wheel(wheel).provenance
    if not provenance or provenance.source.kind in ("wheel", "folder") or provenance.source.dirty:
        raise InputError(
            f"{wheel.name} records no commit or sdist that could be pinned",
            "Give a wheel that wheelfactory built from one.",
        )
    draft = Draft(path)
    recipe = recipe_named(provenance.package, run_options.project)
    names = recipe.names() if recipe else {canonical(provenance.package)}
    name = next((k for k in draft.manifest.sources if canonical(k) in names), provenance.package)
    _pin_patches(draft, name, _pin_source(draft, name, provenance), _own_patches(provenance))
    if image := provenance.builder.image:
        tags = [
            *images,
            recipe.base_image if recipe else None,
            *draft.manifest.images,
            DEFAULT_BASE,
        ]
        _pin_image(draft, image, list(filter(None, tags)))
    frameworks = () if provenance.builder.supplies_framework else provenance.target.frameworks
    pins = [f"{each.package}=={each.version}" for each in frameworks]
    _pin_requirements(draft, provenance, [*pins, *provenance.builder.requirements])
    if groups := [each for each in (provenance.builder.conda, provenance.builder.python) if each]:
        machine, cache = provenance.target.machine, run_options.cache
        draft.set_conda_date(max(conda.first_day_with(each, machine, cache) for each in groups))
    return draft


def _pin_source(draft: Draft, name: str, provenance: Provenance) -> Source:
    """Return the entry as it was. What it tracks stays."""
    source, old = provenance.source, draft.manifest.source(name) or Source.model_construct()
    if source.kind == "sdist":
        draft.set("sources", name, url=None, ref=None, commit=None, sdist=source.location)
        draft.set("sources", name, version=source.version, sha256=source.sha256)
    else:
        draft.set("sources", name, sdist=None, version=None, sha256=None)
        if not old.url or locate(old.url) != source.location:
            ref = None if source.ref == "HEAD" else source.ref
            draft.set("sources", name, url=source.location, ref=ref)
        draft.set("sources", name, commit=source.commit)
    before, after = old.commit or old.version, source.commit or source.version
    if before != after:
        summary = f"{(before or 'not pinned')[:12]} -> {str(after)[:12]}"
        kind = "commit" if source.commit else "version"
        draft.changes.append(Change(kind, name, before, after, summary))
    return old


def _own_patches(provenance: Provenance) -> list[PatchRecord]:
    """Return a wheel's patches, less the recipe's, which a build adds by itself."""
    recipe = parse_recipe(provenance.recipe_files.get(RECIPE_FILE, ""), provenance.package)
    names = {name for layer in recipe.layers for p in layer.patches for name in (p, Path(p).name)}
    return list(dropwhile(lambda patch: patch.name in names, provenance.source.patches))


def _pin_patches(draft: Draft, name: str, old: Source, patches: Sequence[PatchRecord]) -> None:
    wanted = [_place(draft, name, old, patch) for patch in patches]
    if wanted != [(each.origin, each.file) for each in old.listed]:
        array = tomlkit.array()
        array.extend(patch_table(*each) for each in wanted)
        draft.set("sources", name, patches=array.multiline(True) if wanted else None)
        listed = tuple(file for _, file in wanted)
        draft.changes.append(Change("patch", name, None, None, "patched with", listed))


def _place(draft: Draft, name: str, old: Source, patch: PatchRecord) -> tuple[str | None, str]:
    """Where a patch comes from, and its file: one of the manifest's, if that has the same text."""
    origin = patch.name if split_patch(patch.name) else None
    for listed, live in zip(old.listed, old.live_patches, strict=True):
        path = draft.path.parent / (listed.file or "")
        if listed.file and path.is_file() and files.sha256(path) == patch.sha256:
            return listed.origin, listed.file
        if origin and split_patch(live) == split_patch(origin):
            origin = listed.origin
    return origin, draft.freeze(name, patch)


def _pin_requirements(draft: Draft, provenance: Provenance, lines: Sequence[str]) -> None:
    """Replace those packages' lines in the lock that a pinned build would read."""
    frameworks = () if provenance.builder.supplies_framework else provenance.target.frameworks
    series = tuple(Framework(name=each.name, version=each.compatible) for each in frameworks)
    asked = provenance.target.model_copy(update={"frameworks": series})
    try:
        name = locks.choose(draft.locks, asked) or locks.MAIN
    except locks.NotLocked:
        name = locks.lock_name(asked)
    new = {pin.name: str(pin) for pin in locks.pins("\n".join(lines))}
    kept = [str(pin) for pin in locks.pins(draft.locks.get(name, "")) if pin.name not in new]
    draft.set_locks({**draft.locks, name: locks.lock_text([*kept, *new.values()])})


def _pin_image(draft: Draft, image: str, tags: Sequence[str]) -> None:
    """Pin an image under its tag. Provenance holds only a repository and a digest."""
    repository, _, digest = image.partition("@")
    tag = next((tag for tag in tags if "@" not in tag and full_name(tag) == full_name(image)), None)
    if not digest:
        raise InputError(f"the base image {image} has no digest", "Push it, then build from there.")
    if not tag:
        raise InputError(
            f"the wheel was built on {image}, and no tag of that image is known",
            f"Add --image {repository}:TAG, as you give it to --base-image.",
        )
    draft.set_image(tag, digest)
