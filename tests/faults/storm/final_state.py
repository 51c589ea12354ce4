"""Waits until the deployment is idle, and adds its final state to the history."""

import asyncio
import json
from contextlib import suppress

import aiohttp
import asyncpg
from nats.js.api import AckPolicy, ConsumerConfig

from memind_orchestrator.client import CursorExpired
from memind_schemas import feeds
from memind_schemas.subjects import INGEST_STREAM, PROJECTION_STREAM
from tests.deployment.servers import TOKENS
from tests.faults.storm.deployment import LIMITS, RECOVERY_TIMEOUT, WORKSPACES
from tests.faults.storm.history import JOURNAL, PRIVATE, Row, Write
from tests.faults.storm.sites import read_tree
from tests.support import eventually

FEEDS = (feeds.RUNS, feeds.JOBS, feeds.PLANS, feeds.ROUTING)
"""The shadow and readiness feeds cover a moving window of time, so they have no final state."""

_LOG = "select position, stream, type, time from memind_orchestrator.events order by position"
_TABLES = "select schemaname || '.' || tablename from pg_tables where starts_with(schemaname, 'memind')"
_LEASE_TOKENS = """
select private from memind_orchestrator.events where type = 'executor_job_leased' and erased_by is null
"""
_OMITTED_SERIALS = """
select generate_series((omitted ->> 0)::int, (omitted ->> 1)::int) from (
    select convert_from(body, 'utf8')::json -> 'omitted' as omitted from memind_orchestrator.events
    where type = 'portal_event_recorded'
) as events
"""
_PRIVATE_COLUMNS = {
    ("memind_orchestrator.events", "private"),
    ("memind_orchestrator.artifacts", "content"),
    ("memind_orchestrator.job_output", "content"),
}


async def follow(deployment, feed, history):
    """Subscribe as the docs advise, and keep each key's latest state. It runs through the whole storm."""
    async with deployment.client("admin") as client:
        while True:
            states = history.subscribed[feed.name] = {}
            with suppress(CursorExpired):
                async with client.subscribe(feed, from_current=True) as updates:
                    async for update in updates:
                        states[update.key] = update.state
                        if update.state is None:
                            del states[update.key]


async def collect(deployment, history):
    async with deployment.client() as client, deployment.client("admin") as admin:
        await _wait_until_idle(client, admin, history)
        history.public["the projection stream"] = await _whole_stream(client)
    await _read_sites(deployment, history)
    await _read_database(deployment, history)
    history.limits = {limit: deployment.settings[limit] for limit in LIMITS}
    history.crashes = deployment.crashes
    verified, checked = await asyncio.gather(
        deployment.cli("audit", "verify", "--json"), deployment.cli("projections", "check", "--json")
    )
    history.verdict, history.projection_checks = (
        json.loads(verified.stdout),
        json.loads(checked.stdout)["projections"],
    )
    history.native = (deployment.folder / "native").read_text().split()
    for workspace in WORKSPACES:
        lines = deployment.writes(workspace).read_text().splitlines()
        history.writes[workspace] = [Write(*line.split()) for line in lines]
    async with aiohttp.request(
        "GET", f"{deployment.addresses['url']}/metrics", raise_for_status=True
    ) as metrics:
        history.public["the metrics"] = await metrics.text()
    history.public["the traces"] = deployment.traces.decode(errors="replace")
    history.secrets |= {PRIVATE, *TOKENS.values()}
    history.public |= {f"the log of {name}": deployment.log(name) for name in deployment.children}


async def _wait_until_idle(client, admin, history):
    """Wait until ingest is drained and subscribers are current. On a timeout, the checks report the cause."""

    async def is_idle():
        ingest = await (await client.nats.jetstream(10)).consumer_info(INGEST_STREAM, "engine")
        history.listed = {feed.name: await _listed(admin, feed) for feed in FEEDS}
        return ingest.num_pending == ingest.num_ack_pending == 0 and history.listed == history.subscribed

    with suppress(TimeoutError):
        await eventually(is_idle, RECOVERY_TIMEOUT)


async def _read_sites(deployment, history):
    """A lost worker's journal may stay until another worker's next sweep."""
    with suppress(TimeoutError):
        await eventually(lambda: not any(deployment.sites.glob(f"*/{JOURNAL}*")), RECOVERY_TIMEOUT)
    history.sites = {site: read_tree(deployment.sites / site) for site in history.site_tasks}


async def _listed(client, feed):
    if not feed.listing:
        return {feeds.CURRENT: await client.read(feed.single, feed.single.query())}
    states, after = [], None
    while True:
        page = await client.read(feed.listing, feed.listing.query(after=after, limit=1000))
        states += getattr(page, feed.name)
        if (after := page.next_cursor) is None:
            return {getattr(state, feed.key_field): state for state in states}


async def _whole_stream(client):
    jetstream, config = await client.nats.jetstream(10), ConsumerConfig(ack_policy=AckPolicy.NONE)
    consumer = await jetstream.pull_subscribe("", stream=PROJECTION_STREAM, config=config)
    messages = []
    while not messages or messages[-1].metadata.num_pending:
        with suppress(TimeoutError):
            messages += await consumer.fetch(500, 1)
    return "\n".join(f"{each.subject} {each.headers} {each.data.decode()}" for each in messages)


async def _read_database(deployment, history):
    db = await asyncpg.connect(deployment.database_url)
    try:
        history.log = [Row(*row) for row in await db.fetch(_LOG)]
        history.omitted_serials = {serial for (serial,) in await db.fetch(_OMITTED_SERIALS)}
        history.secrets |= {json.loads(body)["value"]["text"] for (body,) in await db.fetch(_LEASE_TOKENS)}
        for (table,) in await db.fetch(_TABLES):
            history.public[table] = "\n".join(
                str(value)
                for row in await db.fetch(f"select * from {table}")
                for column, value in row.items()
                if (table, column) not in _PRIVATE_COLUMNS
            )
    finally:
        await db.close()
