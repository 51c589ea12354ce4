"""Connections to a broker that freezes or dies while there is still something to send."""

import asyncio
import socket
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from memind_orchestrator.broker import connection
from memind_orchestrator.broker.reconnecting import MAX_UNSENT_BYTES, ReconnectingConnection
from memind_orchestrator.client import Client
from memind_orchestrator.local import programs
from memind_orchestrator.runtime.process import background
from memind_orchestrator.settings import ServerSettings
from memind_schemas.commands import Command
from memind_schemas.runs import WaitForRun
from tests.support import eventually, observing, refused


@pytest.fixture
async def broker():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    argv = [programs.find("nats-server").path, "-a", "127.0.0.1", "-p", str(port), "-l", "/dev/null"]
    with psutil.Popen(argv) as process:
        await eventually(process.net_connections)
        yield SimpleNamespace(url=f"nats://127.0.0.1:{port}", process=process)
        with suppress(psutil.NoSuchProcess):
            process.kill()


async def flood(nats):
    with suppress(*connection.OUTAGES):
        while True:
            await nats.publish("flood", bytes(100_000))
            await asyncio.sleep(0)


@pytest.mark.parametrize("fate", ["killed", "left frozen"])
async def test_a_broken_connection_ends_and_frees_its_senders(broker, fate):
    closed = asyncio.Event()
    nats = await connection.connect(broker.url, None, None, closed=closed)
    broker.process.suspend()
    sender = asyncio.create_task(flood(nats))
    await eventually(lambda: nats.pending_data_size > 2 * 2**20)
    if fate == "killed":
        broker.process.kill()
    await eventually(lambda: closed.is_set() and sender.done())


async def test_sending_to_a_frozen_broker_does_not_block_and_its_buffer_is_bounded(broker):
    reconnecting = ReconnectingConnection(
        ServerSettings(nats_url=broker.url, internal_token="unused", database_url="postgresql://unused"),
        "any",
    )
    async with background(reconnecting.run()):
        nats = await reconnecting.connected()
        broker.process.suspend()
        for _ in range(1000):
            await reconnecting.send("replies", bytes(100_000))
        assert nats.is_connected
        assert 0 <= nats.pending_data_size - MAX_UNSENT_BYTES < 200_000


async def test_callers_do_not_queue_behind_each_others_attempts_to_connect(broker):
    broker.process.suspend()

    async def call(client):
        with refused("unavailable", "NATS"):
            await client.start_run(observing())

    async with Client(token="unused", nats_url=broker.url, timeout=0.5) as client, asyncio.timeout(30):
        await asyncio.gather(*(call(client) for _ in range(64)))


async def test_an_error_says_whether_the_broker_or_the_engine_is_missing(broker):
    async with Client(token="unused", nats_url=broker.url, timeout=0.5) as client:
        with refused("unavailable", "no engine answered"):
            await client.start_run(observing())
    broker.process.kill()
    broker.process.wait()
    with refused("unavailable", broker.url.removeprefix("nats://")):
        await connection.connect(broker.url.replace("//", "//user:secret@"), None, None)


async def test_the_client_waits_for_a_long_poll_without_resending_it(broker):
    engine = await connection.connect(broker.url, None, None)
    requests = await engine.subscribe("memind.cmd.held")
    await engine.flush()
    async with Client(token="unused", nats_url=broker.url, timeout=1) as client:
        held = Command("held", WaitForRun, dict, "service", "POST /held")
        call = asyncio.create_task(client.send(held, WaitForRun("r1", wait_ms=30_000)))
        request = await requests.next_msg(10)
        with pytest.raises(TimeoutError):
            await requests.next_msg(2.5)
        await request.respond(b"{}")
        assert await call == {}
    await engine.close()
