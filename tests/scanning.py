"""Searches everything that a stack stores for a piece of text."""

from contextlib import suppress

from nats.js.errors import NotFoundError

from memind_orchestrator.broker import connection, internal
from memind_projections.registry import PROJECTIONS
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.codec import encode
from tests.support import database_of, wait_until_published

_TABLES = """
select format('%I.%I', schemaname, tablename) from pg_tables
where schemaname not in ('pg_catalog', 'information_schema')
"""
# As text, a row shows its `bytea` columns in hex.
_HOLDS = (
    "select exists (select from {} as each where strpos(each::text, $1) > 0 or strpos(each::text, $2) > 0)"
)


async def places_holding(stack, text):
    """The tables, and the subjects of JetStream's messages, that hold `text`. Artifacts are in a table."""
    await wait_until_published(stack)
    return (
        await _tables_holding(stack, text)
        | await _snapshots_holding(stack, text)
        | await _subjects_holding(stack, text)
    )


async def _tables_holding(stack, text):
    async with database_of(stack) as db:
        await db.execute("analyze")  # so that the planner's samples are searched too
        tables = [*(row[0] for row in await db.fetch(_TABLES)), "pg_stats"]
        return {
            table.removeprefix("memind_orchestrator.")
            for table in tables
            if await db.fetchval(_HOLDS.format(table), text, text.encode().hex())
        }


async def _snapshots_holding(stack, text):
    """Some read models compress their snapshots, which SQL then cannot search."""
    models = [kind() for kind in PROJECTIONS.values() if issubclass(kind, SnapshotProjection)]
    async with database_of(stack) as db:
        return {model.name for model in models if text.encode() in encode(await model.updates(db, 0, 10**6))}


async def _subjects_holding(stack, text):
    nats = await connection.connect(
        stack.setting("nats_url"), internal.STREAMS_USER, stack.setting("internal_token")
    )
    jetstream, found = nats.jetstream(), set()
    try:
        for stream in await jetstream.streams_info():
            for sequence in range(max(stream.state.first_seq, 1), stream.state.last_seq + 1):
                with suppress(NotFoundError):
                    message = await jetstream.get_msg(stream.config.name, sequence)
                    if text in f"{message.subject} {message.headers} {message.data}":
                        found.add(message.subject)
    finally:
        await nats.close()
    return found
