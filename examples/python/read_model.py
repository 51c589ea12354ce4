"""Keeps a SQLite table of the runs that were offered to an agent, and prints how each tenant's have ended.

Usage: python read_model.py FILE [--follow]. It goes on from where it last stopped.
"""

import asyncio
import sqlite3
import sys

from memind_orchestrator.client import Client

TABLES = """
create table if not exists runs (id text primary key, tenant text, status text);
create table if not exists feed (id integer primary key, cursor text)
"""


def apply(db, event):
    match event.type, event.data:
        case "workflow_plan_built", {"gating": {"tenantId": tenant}}:
            db.execute("insert into runs values (?, ?, 'waiting')", (event.run_id, tenant))
        case "workflow_run_finalized", {"status": status}:
            db.execute("update runs set status = ? where id = ?", (status, event.run_id))
        case "stream_erased", _:
            db.execute("delete from runs where id = ?", (event.run_id,))


async def main(db, follow):
    db.executescript(TABLES)
    (cursor,) = db.execute("select max(cursor) from feed").fetchone()
    async with Client.from_env() as client:
        async for page in client.events(cursor, kinds=["run"], follow=follow):
            with db:  # the rows and the cursor commit together, so each event counts once
                for event in page.events:
                    apply(db, event)
                db.execute("replace into feed values (1, ?)", (page.cursor,))
    for tenant, status, count in db.execute("select tenant, status, count(*) from runs group by 1, 2"):
        print(f"{tenant!r}: {count} {status}")


asyncio.run(main(sqlite3.connect(sys.argv[1]), "--follow" in sys.argv))
