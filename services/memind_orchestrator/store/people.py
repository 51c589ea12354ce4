"""Reads the people who have tokens from the log itself, since a read model could miss a revocation."""

from memind_domain import person
from memind_domain.log.fold import fold_all
from memind_domain.log.stream import Stream
from memind_orchestrator.store import reading
from memind_projections.projection import Connection
from memind_schemas.fields import MAX_POSITION

# A prefix search written as a range: `0` is the character after `/`.
_STREAMS = f"""
select stream from memind_orchestrator.events
where stream > '{person.KIND.name}/' and stream < '{person.KIND.name}0' and sequence = 1
"""


async def find(db: Connection, name: str) -> person.TokenHolder | None:
    stream = person.stream_of(name)
    found = fold_all(await reading.histories(db, [stream], MAX_POSITION, private=True)).get(stream)
    return found.state if found else None


async def everyone(db: Connection) -> list[Stream[person.TokenHolder]]:
    streams = [row["stream"] for row in await db.fetch(_STREAMS)]
    return list(fold_all(await reading.histories(db, streams, MAX_POSITION)).values())
