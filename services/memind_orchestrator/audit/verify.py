"""Verifies the hash chain in one pass and in constant memory, and stops at the first fault."""

from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from itertools import islice
from typing import IO

from memind_domain.log import chain
from memind_orchestrator.audit import export
from memind_orchestrator.audit.erasures import ErasureIndex
from memind_orchestrator.audit.logs import BATCH_SIZE, LogReader
from memind_orchestrator.audit.results import IntegrityError, VerificationReport, build_report
from memind_schemas.audit import Anchor, LogSelection, RawRow
from memind_schemas.erasure import Erased
from memind_schemas.fields import MAX_POSITION


async def verify_log(
    log: LogReader, head: Anchor, anchors: Collection[Anchor], advance: Callable[[int], object]
) -> VerificationReport:
    with closing(ChainVerifier(LogSelection(), head, anchors)) as verifier:
        async for rows in log.batches(LogSelection()):
            verifier.check(rows)
            advance(len(rows))
        return verifier.finish()


def verify_export(file: IO[bytes], anchors: Collection[Anchor]) -> VerificationReport:
    with (
        closing(export.ExportReader(file)) as reader,
        closing(ChainVerifier(reader.header.selection, reader.header.head, anchors)) as verifier,
    ):
        rows = iter(reader)
        while verifier.check(islice(rows, BATCH_SIZE)):
            pass
        return verifier.finish(reader.line)


class ChainVerifier:
    """Checks rows, batch by batch, against their hashes, their tombstones and the anchors."""

    def __init__(self, selection: LogSelection, head: Anchor, anchors: Collection[Anchor]) -> None:
        self._selection = selection
        self._head = head
        self._anchors = anchors
        self._complete = selection == LogSelection()
        self._position, self._hash = selection.after or 0, b"" if selection.after else chain.GENESIS
        self._count = 0
        self._sequences: dict[str, int] = {}
        self._erasures = ErasureIndex()
        self._anchor_positions = {anchor.position for anchor in (head, *anchors)}
        self._hashes_found: dict[int, tuple[bytes, int | None]] = {0: (chain.GENESIS, None)}

    def close(self) -> None:
        self._erasures.close()

    def check(self, rows: Iterable[RawRow]) -> int:
        """Check the next rows, and return how many there were."""
        last, previous, wanted, count = self._position, self._hash, self._anchor_positions, 0
        link, digest, sparse = chain.row_hash, chain.digest, self._selection.run_id is not None
        blanks: list[RawRow] = []
        tombstones: list[RawRow] = []
        try:
            for row in rows:
                if row.position != last + 1 or row.previous is not None or sparse:
                    previous = self._previous_hash(row, last, previous)
                if row.body is not None and row.erased_by is None and row.body_digest is None:
                    body_digest = digest(row.body)
                else:
                    body_digest = _digest_of_blank(row)
                    blanks.append(row)
                previous = link(
                    previous,
                    row.position,
                    row.stream,
                    row.sequence,
                    row.type,
                    row.version,
                    row.time_ms,
                    row.actor,
                    body_digest,
                    row.private_digest or b"",
                )
                if previous != row.hash:
                    raise IntegrityError(
                        "the event does not match its hash: it was changed", row.position, row.line
                    )
                if row.type == Erased.TYPE:
                    tombstones.append(row)
                if (last := row.position) in wanted:
                    self._hashes_found[last] = row.hash, row.line
                count += 1
        except IntegrityError as error:
            self._erasures.add(blanks, tombstones)
            raise self._first_fault(last, last) or error from None
        self._erasures.add(blanks, tombstones)
        self._position, self._hash = last, previous
        self._count += count
        return count

    def finish(self, last_line: int | None = None) -> VerificationReport:
        """Check that no event is missing from the end and that every anchor was found, and return the report."""
        through = self._selection.through
        # If the selection has no end, every tombstone must be within it.
        tombstones_through = MAX_POSITION if through is None else through
        end = self._head.position if through is None else through
        if self._position < end and self._selection.run_id is None:
            cause = f"the events end at position {self._position}, and should reach {end}"
            raise self._first_fault(self._position, self._position) or IntegrityError(
                cause, self._position + 1, last_line
            )
        if fault := self._first_fault(tombstones_through, self._position):
            raise fault
        for anchor in sorted(self._anchors, key=lambda anchor: anchor.position):
            if anchor.position in self._hashes_found:
                continue
            if self._complete:
                cause = f"the events end at position {self._position}, before the anchor at {anchor.position}"
                raise IntegrityError(
                    f"{cause}: the tail was cut, or the anchor is newer", self._position + 1, last_line
                )
            raise IntegrityError("this partial export does not hold the anchor's position", anchor.position)
        last = Anchor(self._position, self._hash.hex()) if self._count else None
        anchored = max((anchor.position for anchor in self._anchors), default=None)
        return build_report(
            self._selection, self._count, *self._erasures.counts(tombstones_through), last, anchored
        )

    def _previous_hash(self, row: RawRow, last: int, previous: bytes) -> bytes:
        """Check the row's order and return the hash that it links to, for a row that may follow a gap."""
        sparse = self._selection.run_id is not None
        if row.position <= last or row.position > (self._selection.through or MAX_POSITION):
            raise IntegrityError(f"the event is out of order, after position {last}", row.position, row.line)
        if row.position > last + 1 and not sparse:
            raise IntegrityError(
                f"the event is missing or moved: the next is {row.position}", last + 1, row.line
            )
        if sparse:
            if row.sequence != self._sequences.get(row.stream, 0) + 1:
                raise IntegrityError("an earlier event of this stream is missing", row.position, row.line)
            self._sequences[row.stream] = row.sequence
        if row.position == last + 1 and previous:
            if row.previous not in (None, previous):
                raise IntegrityError("`previous` is not the hash of the event before", row.position, row.line)
            return previous
        if row.previous is None:
            raise IntegrityError("the event before this one is missing", row.position, row.line)
        return row.previous

    def _first_fault(self, tombstones_through: int, reached: int) -> IntegrityError | None:
        """The earliest fault that no single row shows: a false erasure, or a valid chain that misses an anchor."""
        faults = [self._erasures.orphan(tombstones_through)]
        if self._selection.after is None:
            # Ignore tombstones added since reading began: their streams may have been read before the erasure.
            faults.append(self._erasures.unfinished(min(reached, self._head.position)))
        for anchor in (*self._anchors, self._head):
            found, line = self._hashes_found.get(anchor.position, (None, None))
            if found is not None and found.hex() != anchor.hash:
                whose = "the head's" if anchor is self._head else "the anchor's"
                cause = f"the hash is not {whose}: this event or an earlier one was rewritten"
                faults.append(IntegrityError(cause, anchor.position, line))
        return min(filter(None, faults), key=lambda fault: fault.position or 0, default=None)


def _digest_of_blank(row: RawRow) -> bytes:
    if row.body is not None:
        cause = "the event is marked as erased, and still has its body"
    elif row.erased_by is None or row.body_digest is None or len(row.body_digest) != len(chain.GENESIS):
        cause = "the event is blank, and names no tombstone"
    elif row.type == Erased.TYPE or not row.position < row.erased_by <= MAX_POSITION:
        cause = f"the event is blank, and position {row.erased_by} cannot be its tombstone"
    else:
        return row.body_digest
    raise IntegrityError(cause, row.position, row.line)
