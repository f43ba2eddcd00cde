"""What the manifest says of the packages in a set: which source each must come from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from wheelfactory import urls
from wheelfactory.cache import Cache
from wheelfactory.errors import InputError
from wheelfactory.planning.modes import entry_requirement, is_python_project, resolve_entry
from wheelfactory.resolve.choice.wanted import parse_wanted
from wheelfactory.resolve.lock import NamedBuild
from wheelfactory.sources.patches import resolve_patches
from wheelfactory.spec.builds.provenance import SourceRecord
from wheelfactory.spec.manifest import Dependency, Entry, Manifest, Source, canonical
from wheelfactory.spec.recipes.recipe import Recipe


@dataclass
class ManifestSources:
    """Names are those of distributions. An entry is looked up only once a set holds it."""

    manifest: Manifest
    mode: str
    recipes: Sequence[Recipe]
    cache: Cache
    _records: dict[str, SourceRecord] = field(default_factory=dict)

    @cached_property
    def keys(self) -> Mapping[str, str]:
        """Each distribution's key in the manifest. A recipe's name need not be either."""
        keys = {canonical(key): key for key in self.manifest.entries}
        for key in self.manifest.sources:
            [wanted] = parse_wanted([key], self.recipes)
            keys |= dict.fromkeys(wanted.projects, key)
        return keys

    def entry(self, name: str) -> Entry:
        return self.manifest.entries[self.keys[name]]

    def is_source(self, name: str) -> bool:
        return name in self.keys and isinstance(self.entry(name), Source)

    def decides(self, name: str, by_url: bool) -> bool:
        """Whether its entry is the package's source.

        Outside pinned mode, a bare name can mean the newest release or wheel instead.
        """
        if name not in self.keys:
            return False
        if self.mode == "pinned":
            return True
        if by_url:
            return bool(self.entry(name).url)
        return self.mode == "nightly" and not self.is_source(name)

    def record(self, name: str) -> SourceRecord:
        if name not in self._records:
            self._records[name] = self._resolve(name)
        return self._records[name]

    def requirement(self, name: str) -> str:
        """Spell the manifest's source as a requirement for the resolver, which has to read it."""
        entry = self.entry(name)
        if isinstance(entry, Source) and entry.sdist:
            return f"{name}=={entry.version}"
        text = entry_requirement(self.keys[name], self.manifest, self._mode_of(name), self.cache)
        if text is None:
            cause = f"{name} is required, and the manifest's {entry.url} is no Python project"
            raise InputError(cause, "Give its entry the `subdirectory` that is one.")
        return f"{name} @ {text.partition(' @ ')[2]}"

    def url(self, name: str) -> str:
        """Spell the manifest's source as a URL for an installer, which knows of no patch."""
        pinned = self._mode_of(name) == "pinned"
        return urls.redact(self.entry(name).requirement(name, pinned).partition(" @ ")[2])

    def subdirectory(self, name: str) -> str:
        entry = self.entry(name)
        return (entry.subdirectory or "") if isinstance(entry, Dependency) else ""

    def is_python_project(self, name: str) -> bool:
        return is_python_project(self.record(name), self.subdirectory(name), self.cache)

    def build_of(self, name: str) -> NamedBuild:
        """The build that is made from this very source, with its patches."""
        entry, mode = self.entry(name), self._mode_of(name)
        if isinstance(entry, Source):
            return NamedBuild(self.keys[name], mode=mode)
        exact = entry.model_copy(update={"commit": self.record(name).commit})
        specs = entry.patches if mode == "pinned" else entry.live_patches
        paths = {spec: self.manifest.folder / spec for spec in specs}
        patches = [str(path) if path.is_file() else spec for spec, path in paths.items()]
        return NamedBuild(exact.requirement(name), patches=tuple(patches))

    def _mode_of(self, name: str) -> Literal["pinned", "nightly"]:
        """Stable mode takes the pinned commit where there is one."""
        is_pinned = self.mode == "stable" and not self.entry(name).missing_pins
        return "pinned" if self.mode == "pinned" or is_pinned else "nightly"

    def _resolve(self, name: str) -> SourceRecord:
        entry, mode = self.entry(name), self._mode_of(name)
        if mode != "pinned" or entry.missing_pins or not entry.url:
            return resolve_entry(self.keys[name], self.manifest, mode, self.cache)
        # Choosing a wheel takes only the commit and the patches, so nothing is fetched.
        location = urls.redact(entry.url).removeprefix("git+")
        record = SourceRecord(kind="git", location=location, commit=entry.commit)
        patches = resolve_patches(entry.patches, record, self.cache, base=self.manifest.folder)
        return record.model_copy(update={"patches": patches})
