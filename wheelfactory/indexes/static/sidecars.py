"""Sidecars: the small files beside a wheel in a static index, or in a registry's companion."""

from wheelfactory.indexes.base import Upload
from wheelfactory.indexes.components import (
    Component,
    components_of,
    dump_components,
    parse_components,
)
from wheelfactory.indexes.index_file import IndexFile
from wheelfactory.indexes.static.catalog import Record, key_of, parse
from wheelfactory.indexes.static.stores import Store
from wheelfactory.spec.builds.provenance import Provenance
from wheelfactory.spec.documents import validate
from wheelfactory.wheels.attestation import signatures
from wheelfactory.wheels.attestation.statement import Statement, dump_statement, parse_statement

METADATA = ".metadata"
PROVENANCE = ".provenance.json"
STATEMENT = ".intoto.json"
BUNDLE = signatures.BUNDLE_SUFFIX
COMPONENTS = ".components.json"
SUFFIXES = (METADATA, PROVENANCE, STATEMENT, BUNDLE, COMPONENTS)


class Sidecars:
    def __init__(self, store: Store) -> None:
        self.store = store

    def put(self, upload: Upload) -> None:
        """Store what is missing, and a statement with a new result. Safe to repeat."""
        key, wheel = key_of(upload.file), upload.wheel
        self._create(key + METADATA, wheel.metadata_bytes)
        self._create(key + COMPONENTS, dump_components(components_of(wheel)))
        if wheel.provenance:
            self._create(key + PROVENANCE, wheel.provenance.model_dump_json(indent=2).encode())
        if upload.statement:
            self._put_statement(upload.file, upload.statement)
        if upload.envelopes:
            self._add_envelopes(key + BUNDLE, upload.envelopes)

    def enter(self, file: IndexFile, record: Record) -> None:
        """List a wheel with the results of its stored sidecars, which a rival may have added to."""
        known = record.find(file)
        signers = signatures.claimed_signers(self.envelopes(file))
        entry = (known or file).with_results(self.statement(file))._replace(signers=signers or ())
        if entry != known:
            record.put(entry)

    def keys(self, wheel_key: str) -> list[str]:
        """List the keys of a wheel and of all that may lie beside it."""
        return [wheel_key + suffix for suffix in (*SUFFIXES, "")]

    def metadata(self, file: IndexFile) -> bytes | None:
        return self.store.read(key_of(file) + METADATA)

    def provenance(self, file: IndexFile) -> Provenance | None:
        key = key_of(file) + PROVENANCE
        content = self.store.read(key)
        return validate(Provenance, parse(self.store, key, content), key) if content else None

    def statement(self, file: IndexFile) -> Statement | None:
        return _statement_about(file, self.store.read(key_of(file) + STATEMENT))

    def envelopes(self, file: IndexFile) -> list[bytes]:
        return signatures.split_bundle(self.store.read(key_of(file) + BUNDLE))

    def components(self, file: IndexFile) -> list[Component] | None:
        return parse_components(self.store.read(key_of(file) + COMPONENTS))

    def _create(self, key: str, content: bytes) -> None:
        self.store.update(key, lambda old: content if old is None else None)

    def _put_statement(self, file: IndexFile, statement: Statement) -> None:
        def change(content: bytes | None) -> bytes | None:
            stored = _statement_about(file, content)
            if not stored:
                return dump_statement(statement)
            # Another machine may have recorded a result on its own GPU meanwhile.
            is_news = signatures.is_news(statement, [stored])
            return dump_statement(signatures.latest([stored, statement])) if is_news else None

        self.store.update(key_of(file) + STATEMENT, change)

    def _add_envelopes(self, key: str, envelopes: tuple[bytes, ...]) -> None:
        def change(content: bytes | None) -> bytes | None:
            merged = signatures.join_bundle([*signatures.split_bundle(content), *envelopes])
            return None if merged == content else merged

        self.store.update(key, change)


def _statement_about(file: IndexFile, content: bytes | None) -> Statement | None:
    statement = parse_statement(content) if content else None
    return statement if statement and file.is_subject_of(statement) else None
