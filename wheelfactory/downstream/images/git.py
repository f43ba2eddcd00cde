"""The manifest's git dependencies, as URLs or as copies that travel in the image's folder."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from wheelfactory import files
from wheelfactory.cache import Cache
from wheelfactory.planning.modes import resolve_entry
from wheelfactory.process import redact
from wheelfactory.sources.resolve import resolve_git
from wheelfactory.sources.tree import Say, source_tree
from wheelfactory.spec.manifest import Dependency, Entry, Manifest, Source, canonical
from wheelfactory.spec.provenance import SourceRecord


@dataclass(frozen=True)
class GitPins:
    manifest: Manifest
    asked_by_url: Collection[str]
    vendor_all: bool = False

    @property
    def entries(self) -> dict[str, Entry]:
        """The plain dependencies, and those sources that a requirement asks for by URL."""
        sources = {canonical(name): each for name, each in self.manifest.sources.items()}
        asked = {name: each for name, each in sources.items() if name in self.asked_by_url}
        plain = {canonical(name): each for name, each in self.manifest.dependencies.items()}
        return {name: each for name, each in {**asked, **plain}.items() if each.url}

    @property
    def vendored(self) -> dict[str, Entry]:
        """A container can neither reach a path of this machine nor apply our patches."""
        return {
            name: entry
            for name, entry in self.entries.items()
            if self.vendor_all
            or _location(entry).startswith(("/", "file:"))
            or (isinstance(entry, Source) and entry.patches)
        }

    def urls(self, mode: str) -> dict[str, str]:
        urls = {
            name: redact(entry.requirement(name, _at_commit(entry, mode)).partition(" @ ")[2])
            for name, entry in self.entries.items()
        }
        for name, entry in self.vendored.items():
            inside = (isinstance(entry, Dependency) and entry.subdirectory) or ""
            urls[name] = f"file://${{IMAGE_DIR}}/modes/{mode}/vendor/{name}/{inside}".rstrip("/")
        return urls

    def vendor(self, folder: Path, mode: str, cache: Cache, say: Say) -> None:
        """Fetched on this machine, so the user's ssh agent and credential helper apply."""
        for name, entry in self.vendored.items():
            tree, record = source_tree(self._resolve(name, entry, mode, cache), cache, say)
            shutil.copytree(tree, folder / name, True, shutil.ignore_patterns(".git"))
            lines = [f"{name} from commit {record.commit}"]
            lines += [f"  with {patch.name} ({patch.sha256})" for patch in record.patches]
            files.write(folder / f"{name}.origin", "\n".join([*lines, ""]))

    def _resolve(self, name: str, entry: Entry, mode: str, cache: Cache) -> SourceRecord:
        pinned = _at_commit(entry, mode)
        if isinstance(entry, Source):
            return resolve_entry(name, self.manifest, "pinned" if pinned else "nightly", cache)
        if pinned:
            return resolve_git(_location(entry), cache, githash=entry.commit)
        return resolve_git(_location(entry), cache, ref=entry.ref or "HEAD")


def _at_commit(entry: Entry, mode: str) -> bool:
    return mode == "pinned" or (mode == "stable" and bool(entry.commit))


def _location(entry: Entry) -> str:
    return str(entry.url).removeprefix("git+")
