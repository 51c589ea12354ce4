"""Converts between a row of the log and an entry, which is its JSON form."""

from memind_domain.log import chain
from memind_schemas.audit import ExportEntry, RawRow


class _EntryRow(RawRow):
    """A row that was converted from an entry, and so may know its line in an export."""

    export_line: int | None

    @property
    def line(self) -> int | None:
        return self.export_line


def entry_of(row: RawRow, *, follows: bool, private: bytes | None = None) -> ExportEntry:
    """Convert a row. If it `follows` the previous entry directly, the previous hash is left out."""
    return ExportEntry(
        row.position,
        row.stream,
        row.sequence,
        row.type,
        row.version,
        chain.from_epoch_ms(row.time_ms),
        row.actor,
        row.hash.hex(),
        body=_text(row.body),
        body_digest=_hex(row.body_digest),
        erased_by=row.erased_by,
        private=_text(private),
        private_digest=None if private else _hex(row.private_digest),
        previous=None if follows else _hex(row.previous),
    )


def row_of(entry: ExportEntry, line: int | None = None) -> RawRow:
    """Convert an entry. Raises `ValueError` if no row could have produced it."""
    if entry.timestamp.microsecond % 1000:
        raise ValueError("the log keeps time to the millisecond, and `timestamp` is finer")
    if entry.private is not None and (entry.private_digest is not None or entry.erased_by is not None):
        raise ValueError("`private` cannot stand beside `privateDigest` or `erasedBy`")
    return _EntryRow(
        entry.position,
        entry.stream,
        entry.sequence,
        entry.type,
        entry.type_version,
        chain.epoch_ms(entry.timestamp),
        entry.actor,
        None if entry.body is None else entry.body.encode(),
        _bytes(entry.body_digest),
        _bytes(entry.private_digest) if entry.private is None else chain.digest(entry.private.encode()),
        entry.erased_by,
        bytes.fromhex(entry.hash),
        _bytes(entry.previous),
        line,
    )


def _text(body: bytes | None) -> str | None:
    """Decode leniently, so that a damaged body is exported too. Verification then fails on its hash."""
    return None if body is None else body.decode(errors="replace")


def _hex(digest: bytes | None) -> str | None:
    return None if digest is None else digest.hex()


def _bytes(digest: str | None) -> bytes | None:
    return None if digest is None else bytes.fromhex(digest)
