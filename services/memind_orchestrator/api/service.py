"""The api process: a route for each row of the tables of commands and reads."""

import asyncio
from functools import partial
from typing import Any

from aiohttp import web

from memind_orchestrator import probes
from memind_orchestrator.api import commands, consistency, responses
from memind_orchestrator.api.access import Access
from memind_orchestrator.api.artifacts import Artifacts
from memind_orchestrator.api.queries import ANSWERS
from memind_orchestrator.api.queries.source import Source
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.link import Link
from memind_orchestrator.process import background, log
from memind_orchestrator.settings import ApiSettings
from memind_orchestrator.store.database import Database
from memind_projections.registry import PROJECTIONS
from memind_schemas.codec import decode_parameters, encode
from memind_schemas.commands import COMMANDS
from memind_schemas.errors import Refusal, SetupError
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.reads import READS, Read


async def serve(settings: ApiSettings, stop: asyncio.Event) -> None:
    link = Link(settings, internal.CORE_USER)
    async with Database(settings, "api", size=8) as database, background(link.keep()):
        api = Api(settings, database, link)
        runner = web.AppRunner(api.application(), access_log=None, shutdown_timeout=5, max_line_size=2**14)
        await runner.setup()
        try:
            async with link.listening(consistency.SUBJECT, api.barrier.on_progress):
                await _listen(runner, settings.http_host, settings.http_port)
                await stop.wait()
        finally:
            await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    log.info("api_listening", host=host, port=port)


class Api:
    def __init__(self, settings: ApiSettings, database: Database, link: Link) -> None:
        self._settings = settings
        self._database = database
        self._link = link
        self._access = Access(settings, database)
        self.barrier = consistency.Barrier(database, link, settings.read_wait_ms / 1000)

    def application(self) -> web.Application:
        app = web.Application(
            middlewares=[responses.failures, self._access.identify], client_max_size=MAX_MESSAGE_BYTES + 1
        )
        for command in COMMANDS.values():
            if command.route:
                method, path = command.route.split()
                relay = partial(commands.relay, self._link, self._access, command)
                app.router.add_route(method, _pattern(path), relay)
        for method, path, handler in Artifacts(self._database, self._link, self._access).routes:
            app.router.add_route(method, _pattern(path), handler)
        for read in READS:
            app.router.add_get(_pattern(read.path), partial(self._read, read))
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._ready)
        return app

    async def _read(self, read: Read[Any, Any], request: web.Request) -> web.Response:
        self._access.admit(request, read.role)
        parameters = dict(request.match_info)
        for name, value in request.query.items():
            if parameters.setdefault(name, value) != value:
                raise Refusal("invalid_request", f"{name!r} is given twice")
        query = decode_parameters(parameters, read.query)
        position = 0
        if read.projection:
            position = await self.barrier.reach(PROJECTIONS[read.projection](), query.consistency)
        source = Source(self._settings, self._database, self._link, position)
        return responses.json(encode(await ANSWERS[read.query](query, source)))

    async def _alive(self, request: web.Request) -> web.Response:
        return responses.json(b'{"alive":true}')

    async def _ready(self, request: web.Request) -> web.Response:
        health = await probes.health(self._database, self._link)
        return responses.json(encode(health), 200 if health.ready else 503)


def _pattern(path: str) -> str:
    """aiohttp's default for a path parameter refuses braces, which an id may hold."""
    return path.replace("}", ":[^/]+}")
