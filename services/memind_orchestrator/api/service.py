"""The api process. It serves a route for each command, read and feed in `memind_schemas`, and the console."""

import asyncio
from functools import cache, partial
from importlib.resources import files
from typing import Any

from aiohttp import web
from msgspec import Raw

from memind_orchestrator import probes
from memind_orchestrator.api import commands, consistency, responses, spans, user_export
from memind_orchestrator.api.access import Authenticator, require_role
from memind_orchestrator.api.artifacts import ArtifactRoutes
from memind_orchestrator.api.console.app import Console
from memind_orchestrator.api.console.sessions import Sessions
from memind_orchestrator.api.event_feed import EventFeed
from memind_orchestrator.api.metrics import MetricsRoute
from memind_orchestrator.api.output.routes import OutputRoutes, sweep_forever
from memind_orchestrator.api.parameters import query_of
from memind_orchestrator.api.queries import QUERY_HANDLERS
from memind_orchestrator.api.queries.context import QueryContext, QueryHandlers
from memind_orchestrator.api.sse import SseConnections
from memind_orchestrator.api.streams import FeedRoutes, InProcessClient
from memind_orchestrator.api.webhooks.dispatcher import Dispatcher
from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.runtime import tracing
from memind_orchestrator.runtime.process import background, log
from memind_orchestrator.settings import ApiSettings
from memind_orchestrator.store.database import Database
from memind_projections.registry import PROJECTIONS
from memind_schemas.codec import decode, decode_parameters, decoder, encode
from memind_schemas.commands import COMMANDS
from memind_schemas.errors import Refusal, SetupError
from memind_schemas.event_feed import EVENT_STREAM_PATH, ListEvents
from memind_schemas.feeds import FEEDS
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.reads import READS, Read
from memind_schemas.sse import STREAM_PATH
from memind_schemas.users import USER_EXPORT_PATH


async def serve(settings: ApiSettings, stop: asyncio.Event) -> None:
    broker = ReconnectingConnection(settings, internal.CORE_USER)
    async with Database(settings, "api", size=8) as database, background(broker.run()):
        api = Api(settings, database, broker)
        webhooks = Dispatcher(settings, database, broker)
        runner = web.AppRunner(api.application(), access_log=None, shutdown_timeout=5, max_line_size=2**14)
        await runner.setup()
        try:
            async with (
                broker.listening(consistency.SUBJECT, api.projection_waiter.on_progress),
                background(
                    api.output.changes.poll_forever(),
                    api.event_feed.changes.poll_forever(),
                    api.console.changes.poll_forever(),
                    sweep_forever(database),
                    webhooks.run(),
                ),
            ):
                await _listen(runner, settings.http_host, settings.http_port)
                await stop.wait()
        finally:
            await webhooks.step_down()
            await runner.cleanup()
            await api.client.close()


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host, port, backlog=1024).start()
    except OSError as error:
        raise SetupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    log.info("api_listening", host=host, port=port)


class Api:
    """Builds the aiohttp application, and answers reads by calling their query handlers."""

    def __init__(self, settings: ApiSettings, database: Database, broker: ReconnectingConnection) -> None:
        self._settings = settings
        self._database = database
        self._broker = broker
        self._authenticator = Authenticator(settings, database)
        self.projection_waiter = consistency.ProjectionWaiter(database, broker, settings.read_wait_ms / 1000)
        self._connections = SseConnections()
        self.output = OutputRoutes(database, broker, self._connections)
        self.event_feed = EventFeed(database, self._connections)
        self._context = QueryContext(settings, database, broker, 0)
        self.console = Console(self._context, Sessions(database, self._authenticator), self._connections)
        self._query_handlers: QueryHandlers = {**QUERY_HANDLERS, ListEvents: self.event_feed.page}
        self.client = InProcessClient(settings, self._answer)

    def application(self) -> web.Application:
        app = web.Application(
            middlewares=[responses.handle_errors, self._authenticator.identify],
            client_max_size=MAX_MESSAGE_BYTES + 1,
        )
        if tracing.is_enabled():
            app.middlewares.insert(0, spans.traced)
        relay = partial(commands.relay, self._broker)
        for command in COMMANDS.values():
            if command.route:
                method, path = command.route.split()
                app.router.add_route(method, _pattern(path), partial(relay, command))
        artifacts = ArtifactRoutes(self._database, self._broker)
        for method, path, handler in artifacts.routes:
            app.router.add_route(method, _pattern(path), handler)
        for read in READS:
            add_route = app.router.add_get if read.method == "GET" else app.router.add_post
            add_route(_pattern(read.path), partial(self._read, read))
        app.router.add_post(USER_EXPORT_PATH, partial(user_export.serve, self._database))
        app.router.add_get("/openapi.json", self._describe)
        app.router.add_get("/healthz", self._alive)
        app.router.add_get("/readyz", self._ready)
        app.router.add_get("/metrics", MetricsRoute(self._context).serve)

        app.on_shutdown.append(self._connections.close)
        streams = FeedRoutes(self.client, self._connections)
        for feed in FEEDS:
            app.router.add_route("GET", STREAM_PATH.format(feed=feed.name), partial(streams.follow, feed))
        app.router.add_route("GET", EVENT_STREAM_PATH, self.event_feed.follow)
        for method, path, serve_output in self.output.routes:
            app.router.add_route(method, _pattern(path), serve_output)
        self.console.mount(app, self._read, relay, artifacts, self.output)
        return app

    async def _read(self, read: Read[Any, Any], request: web.Request) -> web.Response:
        require_role(request, read.role)
        if read.method == "POST":
            if request.query:
                raise Refusal(
                    "invalid_request", "this takes no query string; put its fields in the JSON body"
                )
            return responses.json(await self._answer(read, decode(await request.read(), read.query)))
        parameters = query_of(request, request.match_info)
        return responses.json(await self._answer(read, decode_parameters(parameters, read.query)))

    async def _answer(self, read: Read[Any, Any], query: Any) -> bytes:
        position = 0
        if read.projection:
            position = await self.projection_waiter.wait_for(
                PROJECTIONS[read.projection](), query.consistency
            )
        context = QueryContext(self._settings, self._database, self._broker, position)
        return encode(await self._query_handlers[read.query](query, context))

    async def _describe(self, request: web.Request) -> web.Response:
        return responses.json(_openapi())

    async def _alive(self, request: web.Request) -> web.Response:
        return responses.json(b'{"alive":true}')

    async def _ready(self, request: web.Request) -> web.Response:
        health = await probes.health(self._database, self._broker)
        return responses.json(encode(health), 200 if health.ready else 503)


@cache
def _openapi() -> bytes:
    """The generated document, without its example address, so that its paths are relative to this server."""
    document = decoder(dict[str, Raw]).decode(files("memind_schemas").joinpath("openapi.json").read_bytes())
    del document["servers"]
    return encode(document)


def _pattern(path: str) -> str:
    """Let path parameters contain braces. An id may have them, and aiohttp's default pattern rejects them."""
    return path.replace("}", ":[^/]+}")
