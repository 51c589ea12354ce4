"""The services avoid the known pitfalls of PostgreSQL and NATS."""

import json
import re
from contextlib import suppress

import aiohttp
import pytest

from memind_orchestrator.local.stack import SERVICES
from tests.portals import proxy
from tests.support import database_of, eventually, extra_process, observing, paused, run_json


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


async def test_an_open_transaction_does_not_delay_the_read_models(client, db):
    async with db.transaction(isolation="repeatable_read"):
        await db.execute("select pg_current_xact_id()")
        run = await client.start_run(observing())
        assert (await client.get_run(run.run_id)).status == "succeeded"


async def test_without_a_statement_cache_the_services_use_no_session_state(stack, client):
    """A pooler in transaction mode would lose session state, and NOTIFY would serialise commits."""
    processes = stack.processes()
    async with proxy(stack, "database_url") as database_proxy, database_of(stack) as db:
        settings = {"DATABASE_URL": database_proxy.url, "STATEMENT_CACHE_SIZE": "0"}
        env = stack.environment | {f"MEMIND_ORCHESTRATOR_{name}": value for name, value in settings.items()}
        with (
            paused(processes["engine"], processes["projector runs"]),
            extra_process(stack, "engine", env=env),
            extra_process(stack, "projector", "runs", env=env),
        ):
            client.timeout = 60
            run = await client.start_run(observing())
            await client.get_run(run.run_id)
            assert not await db.fetch("select from pg_locks where locktype = 'advisory'")
    assert b"insert into memind_orchestrator.runs" in database_proxy.sent
    assert not re.search(rb"(?i)__asyncpg_stmt|\blisten |notify|advisory_lock", database_proxy.sent)


async def test_a_message_as_large_as_the_broker_allows_is_refused_without_echoing_its_headers(
    client, nats_as
):
    portal = await nats_as("service")
    client.timeout = 60
    await client.start_run(observing())
    headers = {"Padding": "x" * 1000}
    body = json.dumps(run_json()).encode().ljust(portal.max_payload - 2000)
    reply = await portal.request("memind.cmd.run.start", body, 30, headers=headers)
    assert (json.loads(reply.data)["error"]["code"], reply.headers) == ("too_large", None)


@pytest.mark.parametrize("server", ["nats-server", "postgres"])
async def test_sigterm_stops_a_service_even_while_a_server_is_frozen(stack, http, server):
    async def ready():
        with suppress(aiohttp.ClientError):
            async with http.get("/readyz") as response:
                return response.ok

    await eventually(ready, 90)
    processes, before = stack.processes(), stack.log_file.read_text().count('"status": 0')
    services = [processes[" ".join(words)] for words in SERVICES]
    with paused(processes[server], *processes[server].children()):
        for service in services:
            service.terminate()
        await eventually(lambda: not any(service.is_running() for service in services), 60)
        await eventually(lambda: stack.log_file.read_text().count('"status": 0') == before + len(services))
