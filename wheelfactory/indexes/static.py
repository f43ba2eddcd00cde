"""An index that is only files: in a folder or a bucket, or behind a web server."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from wheelfactory.errors import InputError
from wheelfactory.indexes import catalog, pages, rules
from wheelfactory.indexes.base import Advance, Index, IndexFile, Upload, project_name
from wheelfactory.indexes.catalog import Catalog, Record, key_of, roots_of
from wheelfactory.indexes.stores import Store
from wheelfactory.spec.index import IndexSettings
from wheelfactory.spec.provenance import Provenance


class StaticIndex(Index):
    def __init__(self, name: str, config: IndexSettings, store: Store) -> None:
        super().__init__(name, config, store.location)
        self.store = store
        self.catalog = Catalog(store)
        self.url = (config.install_url or store.url).rstrip("/").removesuffix("/simple") + "/"
        self._writing = threading.Lock()

    def exists(self) -> bool:
        return self.store.read(catalog.OVERVIEW) is not None

    def simple_url(self, channel: str | None = None) -> str:
        return f"{self.url}{channel}/simple/" if channel else f"{self.url}simple/"

    def source_flags(self, project: str, channel: str | None = None) -> list[str]:
        if self.config.install_url or self.store.serves_folders():
            return super().source_flags(project, channel)
        return ["--find-links", f"{self.simple_url(channel)}{project_name(project)}/index.html"]

    def projects(self) -> list[str]:
        return self.catalog.projects()

    def files(self, project: str, channel: str | None = None) -> list[IndexFile]:
        return [file for file in self.all_files(project) if (channel or "") in roots_of(file)]

    def all_files(self, project: str) -> list[IndexFile]:
        project = project_name(project)
        # A wheel counts once its pages are written, or `build` would skip one that pip cannot see.
        written = self.catalog.written(project)
        record = self.catalog.record(project)
        return [
            IndexFile(file.filename, self.url + pages.link(project, file), *file[2:])
            for file, entry in zip(record.files, record.entries, strict=True)
            if entry["added"] <= written
        ]

    def taken(self, project: str) -> Sequence[IndexFile]:
        return self.catalog.record(project).files

    def provenance(self, file: IndexFile) -> Provenance | None:
        return self.catalog.provenance(file)

    def check_upload_access(self) -> None:
        self.store.check_writable()
        pages.check_no_foreign_pages(self.store)

    def add(self, upload: Upload, advance: Advance) -> bool:
        file = upload.file
        record = self.catalog.record(file.project)
        rules.check_against(file, record.files, self)
        known = record.find(file)
        if not known:
            self.store.put(key_of(file), upload.wheel.path, advance)
        if rules.is_news(file, known):
            self.catalog.store_papers(upload)

        def enter(latest: Record) -> None:
            rules.check_against(file, latest.files, self)
            if rules.is_news(file, there := latest.find(file)):
                latest.put(rules.with_checks(there, file) if there else file)

        self._change(file.project, enter)
        return not known

    def yank(self, chosen: Sequence[IndexFile], reason: str = "", undo: bool = False) -> None:
        def mark(record: Record) -> None:
            for file in filter(None, map(record.find, chosen)):
                record.put(file._replace(yanked=not undo, yank_reason="" if undo else reason))

        for project in {file.project for file in chosen}:
            self._change(project, mark)

    def remove(self, project: str, doomed: Sequence[IndexFile]) -> None:
        """Unlist, then delete. What an interrupted run unlisted is deleted too."""
        trash = self._change(project, lambda record: record.drop(doomed)).trash
        for key in trash:
            for suffix in (catalog.METADATA, catalog.PROVENANCE, catalog.STATEMENT, ""):
                self.store.delete(key + suffix)

        def forget(record: Record) -> None:
            record.trash = sorted(set(record.trash) - set(trash))

        self._change(project, forget)

    def _change(self, project: str, edit: Callable[[Record], object]) -> Record:
        with self._writing:
            record = self.catalog.change(project, edit)
            pages.write_pages(self.catalog, project, record)
        return record

    def _fetch(self, file: IndexFile, path: Path) -> None:
        self.store.fetch(key_of(file), path)

    def _statement(self, file: IndexFile) -> bytes | None:
        return self.catalog.statement(file)


def existing_static(index: Index, action: str, otherwise: str) -> StaticIndex:
    """For the commands that only a static index has. `otherwise` is the advice for a registry."""
    if not isinstance(index, StaticIndex):
        raise InputError(f"cannot {action} {index}: it is not a static index", otherwise)
    if not index.exists():
        raise InputError(
            f"there is no index at {index}", "Check the path, or run `wheelfactory publish` first."
        )
    return index
