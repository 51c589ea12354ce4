"""Starts the servers and the services, reports when they are ready, and stops them in order."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp

from memind_orchestrator.local import directory, nats_server
from memind_orchestrator.local.child import ChildProcess
from memind_orchestrator.local.postgres import Postgres
from memind_orchestrator.runtime.process import background, stop_on_signals, unless_stopped
from memind_orchestrator.settings import ApiSettings, from_environment, load
from memind_projections.registry import PROJECTIONS
from memind_schemas.errors import SETTING_PREFIX

SERVICES = [["engine"], ["api"], *(["projector", name] for name in PROJECTIONS)]


async def up(
    data_dir: Path, http_port: int | None, nats_port: int | None, on_ready: Callable[[str, str], None]
) -> None:
    """Serve until SIGINT or SIGTERM. `on_ready` is given the api's URL and the broker's."""
    stop = stop_on_signals()
    with directory.locked(data_dir) as children_lock:
        saved = directory.read(data_dir)
        chosen = directory.addresses_and_tokens(saved, http_port, nats_port)
        url, nats_url = chosen[f"{SETTING_PREFIX}URL"], chosen[f"{SETTING_PREFIX}NATS_URL"]
        listen = {
            f"{SETTING_PREFIX}HTTP_HOST": directory.HOST,
            f"{SETTING_PREFIX}HTTP_PORT": str(urlsplit(url).port),
        }
        given = from_environment()
        os.environ.update({name: given.get(name, value) for name, value in saved.items()} | chosen | listen)
        settings = load(ApiSettings)
        postgres = Postgres(data_dir, settings.database_url)
        broker = nats_server.child(data_dir, nats_url, settings)
        directory.save(data_dir, chosen)
        services = [
            ChildProcess(" ".join(words), [sys.executable, sys.argv[0], *words], os.environ)
            for words in SERVICES
        ]

        async with AsyncExitStack() as stack:
            database = stack.enter_context(postgres.child())
            children = [database, broker, *services]
            for child in children:
                child.descriptors = [*child.descriptors, children_lock]

            async def start() -> None:
                await postgres.initialise(database)
                await stack.enter_async_context(_running(database, broker))
                async with background(database.raise_on_exit(), broker.raise_on_exit()):
                    await postgres.create_database()
                    await stack.enter_async_context(_running(*services))
                    async with background(*(service.raise_on_exit() for service in services)):
                        await _wait_until_ready(url)

            await unless_stopped(stop, start())
            if not stop.is_set():
                on_ready(url, nats_url)
                watchdog = nats_server.kill_when_hung(broker, nats_url, settings)
                async with background(watchdog, *(child.restart_on_exit() for child in children)):
                    await stop.wait()


@asynccontextmanager
async def _running(*children: ChildProcess) -> AsyncIterator[None]:
    started = []
    try:
        for child in children:
            await child.start()
            started.append(child)
        yield
    finally:
        await asyncio.gather(*(child.stop() for child in started))


async def _wait_until_ready(url: str) -> None:
    async with aiohttp.ClientSession() as http:
        while True:
            with suppress(aiohttp.ClientError):
                async with http.get(f"{url}/readyz") as response:
                    if response.ok:
                        return
            await asyncio.sleep(0.05)
