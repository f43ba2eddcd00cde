"""Give a wheel that is about to be published its final statement and its signatures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wheelfactory.indexes.base import Index, Upload
from wheelfactory.indexes.index_file import IndexFile
from wheelfactory.spec.builds.actor import current_actor
from wheelfactory.wheels.attestation import signatures
from wheelfactory.wheels.attestation.statement import Statement, dump_statement

if TYPE_CHECKING:  # Its libraries are slow to import.
    from wheelfactory.wheels.attestation.keys import SigningKey


def stamped(statement: Statement, file: IndexFile) -> Statement:
    """The statement, with who publishes it and what the index will say of the wheel's inputs."""
    run = {**statement.run, "published": current_actor(), "inputs": file.inputs}
    return statement.model_copy(update={"run": run})


def envelopes_about(file: IndexFile, envelopes: Sequence[bytes]) -> tuple[bytes, ...]:
    """Select the envelopes about these bytes, and not an earlier wheel of that name."""
    kept = []
    for envelope in envelopes:
        statement = signatures.claimed_statement(envelope)
        if statement and file.is_subject_of(statement):
            kept.append(envelope)
    return tuple(kept)


def signed(upload: Upload, key: "SigningKey", index: Index) -> Upload:
    """Sign the statement, unless this key has said the same before: a repeat adds nothing."""
    if not upload.statement:
        return upload
    on_index = envelopes_about(upload.file, index.envelopes(upload.file))
    envelopes = tuple(dict.fromkeys([*on_index, *upload.envelopes]))
    if signatures.is_news(upload.statement, signatures.signed_statements(envelopes, key.public)):
        envelopes += (key.sign(dump_statement(upload.statement)),)
    return upload._replace(envelopes=envelopes)
