"""Checks that blank (erased) events and their tombstones match."""

import sqlite3
from collections.abc import Iterable

from memind_orchestrator.audit.results import IntegrityError
from memind_schemas.audit import RawRow

# An empty name is a temporary file, which SQLite unlinks at once and caches only 2 MB of.
_TEMPORARY = ""

_CREATE = """
pragma journal_mode = off;
create table blanks (position integer primary key, line, stream, tombstone integer);
create table tombstones (position integer primary key, line, stream, sequence integer);
"""
_ORPHAN = """
select blanks.position, blanks.line, tombstone from blanks
left join tombstones on tombstones.position = tombstone and tombstones.stream = blanks.stream
where tombstones.position is null and tombstone <= ?
order by blanks.position limit 1
"""
_UNFINISHED = """
select position, line, sequence - 1 - coalesce(blanked, 0) as kept from tombstones
left join (select tombstone, count(*) as blanked from blanks group by tombstone) on tombstone = position
where kept > 0 and position <= ?
order by position limit 1
"""
_COUNTS = "select count(*), count(*) filter (where tombstone > ?) from blanks"


class ErasureIndex:
    """The blank events and tombstones seen so far.

    Millions of events may lie between a blank event and its tombstone, so the index is a temporary SQLite file.
    """

    def __init__(self) -> None:
        self._db = sqlite3.connect(_TEMPORARY)
        self._db.executescript(_CREATE)

    def close(self) -> None:
        self._db.close()

    def add(self, blanks: Iterable[RawRow], tombstones: Iterable[RawRow]) -> None:
        self._db.executemany(
            "insert into blanks values (?, ?, ?, ?)",
            [(row.position, row.line, row.stream, row.erased_by) for row in blanks],
        )
        self._db.executemany(
            "insert into tombstones values (?, ?, ?, ?)",
            [(row.position, row.line, row.stream, row.sequence) for row in tombstones],
        )

    def orphan(self, through: int) -> IntegrityError | None:
        """The first blank event that names a tombstone at or before `through` which does not exist."""
        for position, line, tombstone in self._db.execute(_ORPHAN, [through]):
            cause = f"the event is blank, and position {tombstone} is not a tombstone of its stream"
            return IntegrityError(cause, position, line)
        return None

    def unfinished(self, through: int) -> IntegrityError | None:
        """The first tombstone at or before `through` whose stream still has an event that is not blank."""
        for position, line, kept in self._db.execute(_UNFINISHED, [through]):
            return IntegrityError(
                f"this tombstone's stream is not blank: {kept} of its events remain", position, line
            )
        return None

    def counts(self, through: int) -> tuple[int, int]:
        """How many blanks there are, and how many of them name a tombstone beyond `through`."""
        blanks, beyond = self._db.execute(_COUNTS, [through]).fetchone()
        return blanks, beyond
