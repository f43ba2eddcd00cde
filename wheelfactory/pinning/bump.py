"""Move a manifest's pins to the refs that they track. Nothing is written here: see `Draft`."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from wheelfactory.errors import BuildError, InputError, WheelfactoryError
from wheelfactory.pinning import lock
from wheelfactory.pinning.draft import Change, Draft
from wheelfactory.sources.mirror import Mirror
from wheelfactory.sources.patches import MERGED, MissingRef, patch_bytes, resolve_patches
from wheelfactory.sources.resolve import locate, resolve_git, resolve_sdist
from wheelfactory.sources.tree import Say, source_tree
from wheelfactory.spec.documents import suggestion
from wheelfactory.spec.manifest import Entry, Source, canonical, same_image
from wheelfactory.spec.provenance import PatchRecord, SourceRecord
from wheelfactory.spec.recipe import Recipe, all_recipes, find_recipe
from wheelfactory.spec.settings import Settings

SHOWN_COMMITS = 10


def bump(
    path: Path,
    settings: Settings,
    names: Sequence[str] = (),
    *,
    images: Sequence[str] = (),
    relock: bool = True,
    say: Say = lambda line: None,
) -> Draft:
    """With `names` or `images`, only those move, and are added if the manifest lacks them."""
    if not path.exists() and not names and not images:
        raise InputError(
            f"there is no {path}", "Name a recipe, or run `wheelfactory init --manifest`."
        )
    work = _Bump(Draft(path), settings, say)
    everything = not names and not images
    before = work.draft.manifest
    tags = [*images, *(name for name in names if any(same_image(name, t) for t in before.images))]
    chosen = [work.entry_name(name) for name in names if name not in tags]
    for name in [*before.sources, *before.dependencies] if everything else dict.fromkeys(chosen):
        work.move(name)
    for tag in work.images_in_use() if everything else tags:
        work.move_image(tag)
    if relock and (everything or chosen):
        work.relock(upgrade=everything)
    return work.draft


def recipe_for(name: str, project: Path) -> Recipe | None:
    return next((each for each in all_recipes(project) if canonical(name) in each.names()), None)


def add_recipe(draft: Draft, recipe: Recipe) -> None:
    if not recipe.git and not recipe.sdist:
        raise InputError(f"the recipe {recipe.name} names no source", "Give it `git` or `sdist`.")
    url = _repository(recipe)
    draft.set("sources", recipe.name, url=url, sdist=None if url else recipe.sdist)


def _repository(recipe: Recipe | None) -> str | None:
    return locate(recipe.git, recipe.folder or Path()) if recipe and recipe.git else None


@dataclass(frozen=True)
class _Bump:
    draft: Draft
    settings: Settings
    say: Say

    def entry_name(self, name: str) -> str:
        manifest, recipe = self.draft.manifest, recipe_for(name, self.settings.project)
        listed = {canonical(key): key for key in [*manifest.sources, *manifest.dependencies]}
        for each in (canonical(name), *(recipe.names() if recipe else ())):
            if each in listed:
                return listed[each]
        if not recipe and listed:
            fix = suggestion(name, [*listed, *manifest.images])
            raise InputError(f"{name} is neither in the manifest nor a recipe", fix)
        add_recipe(self.draft, recipe := recipe or find_recipe(name, self.settings.project))
        return recipe.name

    def move(self, name: str) -> None:
        self.say(f"looking up {name}")
        manifest = self.draft.manifest
        try:
            if source := manifest.source(name):
                sdist = source.sdist
                record = self._move_sdist(name, source) if sdist else self._move_git(name, source)
                self._refresh_patches(name, source, record)
            else:
                self._move_git(name, manifest.dependencies[name])
        except WheelfactoryError as error:
            raise type(error)(f"{name}: {error.cause}", f"{error.fix} No pin has moved.") from None

    def images_in_use(self) -> list[str]:
        manifest, settings = self.draft.manifest, self.settings
        tags = [*manifest.images, *(each.base_image for each in (settings, *settings.include))]
        if settings.builder in ("podman", "docker") and not settings.base_image:
            recipes = (recipe_for(name, settings.project) for name in manifest.sources)
            tags += [recipe.base_image for recipe in recipes if recipe]
        return [tag for tag in dict.fromkeys(tags) if tag and "@" not in tag]

    def move_image(self, tag: str) -> None:
        from wheelfactory.pinning.image_digests import image_digest

        self.say(f"looking up {tag}")
        self.draft.set_image(tag, image_digest(tag, self.settings.cache, self.settings.builder))

    def relock(self, upgrade: bool) -> None:
        self.say("locking the requirements")
        manifest, before = self.draft.manifest, self.draft.lock
        pinned = {name: e for name, e in manifest.sources.items() if e.commit or e.sha256}
        built = [
            (recipe_for(name, self.settings.project), self._pinned(name, entry))
            for name, entry in pinned.items()
        ]
        after = lock.resolve_lock(manifest, built, self.settings, None if upgrade else before)
        self.draft.changes += lock.lock_changes(before, after)
        self.draft.lock = after
        # A new day alone is no change, or a nightly bump would never find the pins up to date.
        if built and (not manifest.conda_date or (upgrade and self.draft.changes)):
            self.draft.set_conda_date(datetime.now(UTC).date())

    def _pinned(self, name: str, entry: Source) -> SourceRecord:
        if entry.sdist:
            return resolve_sdist(entry.sdist, entry.version, self.settings.cache)
        upstream = self._upstream(name, entry)
        cache = self.settings.cache
        return resolve_git(str(entry.url), cache, githash=entry.commit, upstream=upstream)

    def _upstream(self, name: str, entry: Entry) -> str | None:
        if not isinstance(entry, Source):
            return None
        return entry.upstream or _repository(recipe_for(name, self.settings.project))

    def _move_sdist(self, name: str, entry: Source) -> SourceRecord:
        record = resolve_sdist(str(entry.sdist), None, self.settings.cache, max_age=0)
        self.draft.set("sources", name, version=record.version, sha256=record.sha256)
        if record.sha256 != entry.sha256:
            summary = f"{entry.version or 'not pinned'} -> {record.version}"
            self.draft.changes.append(
                Change("version", name, entry.version, record.version, summary)
            )
        return record

    def _move_git(self, name: str, entry: Entry) -> SourceRecord:
        ref, upstream = entry.ref or "HEAD", self._upstream(name, entry)
        # Only a pull request may come from upstream: a branch that a fork lacks is a mistake.
        upstream = upstream if "pull/" in ref else None
        record = resolve_git(str(entry.url), self.settings.cache, ref=ref, upstream=upstream)
        if record.commit != entry.commit:
            table = "sources" if isinstance(entry, Source) else "dependencies"
            self.draft.set(table, name, commit=record.commit)
            mirror = Mirror(record.location, self.settings.cache)
            self.draft.changes.append(_commit_range(name, mirror, entry.commit, str(record.commit)))
        return record

    def _refresh_patches(self, name: str, entry: Source, record: SourceRecord) -> None:
        patches = tuple(self._refresh(name, entry, n, record) for n in range(len(entry.listed)))
        if patches:
            recipe = recipe_for(name, self.settings.project)
            skip = recipe.skip_submodules if recipe else ()
            patched = record.model_copy(update={"patches": patches})
            source_tree(patched, self.settings.cache, self.say, skip_submodules=skip)

    def _refresh(self, name: str, entry: Source, number: int, record: SourceRecord) -> PatchRecord:
        """Freeze one patch anew, if it comes from a ref that has changed."""
        listed, folder = entry.listed[number], self.draft.path.parent

        def read(spec: str) -> PatchRecord:
            cache, upstream = self.settings.cache, self._upstream(name, entry)
            return resolve_patches([spec], record, cache, base=folder, upstream=upstream)[0]

        frozen = read(listed.file) if listed.file and (folder / listed.file).is_file() else None
        try:
            patch = read(entry.live_patches[number])
        except MissingRef as error:
            if not frozen:
                raise
            self.say(f"{error.cause} any more, so {listed.file} stays")
            return frozen
        if listed.origin and patch.sha256 != (frozen and frozen.sha256):
            self.draft.set_patch(
                name, number, listed.origin, file := self.draft.freeze(name, patch)
            )
            merged = patch_bytes(patch) == MERGED
            summary = (
                f"{patch.name} {'is merged, and can go' if merged else f'is frozen as {file}'}"
            )
            self.draft.changes.append(Change("patch", name, listed.file, file, summary))
        return patch


def _commit_range(name: str, mirror: Mirror, old: str | None, new: str) -> Change:
    if not old:
        return Change("commit", name, old, new, f"pinned at {new[:7]}")
    mirror.require(new)
    with contextlib.suppress(BuildError, InputError):
        mirror.obtain(old)
    span = f"{old[:7]}..{new[:7]}"
    if (log := mirror.read("log", "--format=%h %s", f"{old}..{new}", "--")) is None:
        return Change("commit", name, old, new, f"{span} (the old commit is gone)")
    commits = log.splitlines()
    dropped = int(mirror.read("rev-list", "--count", f"{new}..{old}", "--") or 0)
    counts = f"{len(commits)} commit{'s' * (len(commits) != 1)}"
    counts += f"; {dropped} dropped" * bool(dropped)
    shown = (*commits[:SHOWN_COMMITS], *["..."] * (len(commits) > SHOWN_COMMITS))
    return Change("commit", name, old, new, f"{span} ({counts})", shown)
