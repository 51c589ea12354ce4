"""The gateway of one launch: it serves the model relay and the proxy on listening sockets that it is given."""

import asyncio
import secrets
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Self

import aiohttp
from aiohttp import web
from yarl import URL

from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.gateway.budget import Budget, find_pricing
from memind_orchestrator.worker.gateway.calls import CallLedger
from memind_orchestrator.worker.gateway.model_relay import ModelRelay
from memind_orchestrator.worker.gateway.proxy import CONNECT_SECONDS, Connection, HostProxy, operator_proxy
from memind_orchestrator.worker.listed_hosts import MODEL_PORT, PROXY_PORT
from memind_orchestrator.worker.model_endpoint import ModelEndpoint
from memind_orchestrator.worker.settings import ProcessSettings
from memind_schemas.errors import SetupError

MAX_CONNECTIONS = 128
"""A launch may open this many to the relay, and as many to the proxy. Each uses the worker's descriptors."""
MAX_NOTED_REFUSALS = 100
_OWN_LOOPBACK = "localhost,127.0.0.1,::1"


class Gateway:
    """One adapter's model relay and proxy. Each launch of its program opens its own session."""

    def __init__(self, settings: ProcessSettings, *, own_network: bool) -> None:
        """`own_network` says that the program has a network namespace of its own, and so needs the proxy."""
        self.env = settings.variables()
        self.model = settings.gateway_model
        self.pricing = find_pricing(self.model) if self.model else None
        self.tls = _tls_context(self.env) if self.model else None
        self.hosts = settings.hosts
        self.own_network = own_network
        self.forwarded = {host.port: host for host in self.hosts if host.port and host.is_loopback}
        self.sandbox_ports = (
            (MODEL_PORT, PROXY_PORT, *self.forwarded) if own_network and (self.model or self.hosts) else ()
        )
        """The ports to listen on inside the sandbox. Empty if there is nothing to reach."""

    def program_env(self) -> dict[str, str]:
        """The adapter's variables, with those that choose a proxy set to suit the gateway."""
        if self.sandbox_ports:
            proxy = f"http://127.0.0.1:{PROXY_PORT}"
            ours = {"http_proxy": proxy, "https_proxy": proxy, "all_proxy": "", "no_proxy": _OWN_LOOPBACK}
        elif self.model:
            theirs = self.env.get("no_proxy") or self.env.get("NO_PROXY", "")
            ours = {"no_proxy": theirs if theirs == "*" else f"{theirs},127.0.0.1".lstrip(",")}
        else:
            return self.env
        kept = {name: value for name, value in self.env.items() if name.lower() not in ours}
        return kept | {
            spelling: value for name, value in ours.items() if value for spelling in (name, name.upper())
        }


class GatewaySession:
    """The gateway for one launch. Once it is closed, its key is invalid and its ledger is final."""

    def __init__(self, gateway: Gateway, context: JobContext) -> None:
        self._resources = AsyncExitStack()
        self._starting: asyncio.Task[None] | None = None
        self._gateway = gateway
        self._context = context
        self._key = f"attempt-{secrets.token_hex(24)}"
        self._noted: set[str] = set()
        self._handlers: set[asyncio.Task[object]] = set()
        self.ledger: CallLedger | None = None
        if model := gateway.model:
            budget = Budget.of(context.assignment, model)
            self.ledger = CallLedger(context, budget, gateway.pricing, model.max_failed_calls)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._resources:
            await self._stop_starting()

    async def open_model(self) -> ModelEndpoint:
        """Where the program finds its model."""
        assert self._gateway.model
        port = MODEL_PORT
        if not self._gateway.own_network:
            listener = self._resources.enter_context(socket.create_server(("127.0.0.1", 0)))
            port = listener.getsockname()[1]
            await self._serve_model(listener)
        upstream = self._gateway.model.endpoint()
        path = "/v1" if upstream.wire_format == "openai" else ""
        return replace(upstream, base_url=f"http://127.0.0.1:{port}{path}", key=self._key)

    def expect_listeners(self) -> socket.socket:
        """The socket on which the sandbox's first program must send a listener for each of `sandbox_ports`."""
        ours, theirs = map(self._resources.enter_context, socket.socketpair())
        self._starting = asyncio.create_task(self._serve_sandbox(ours))
        return theirs

    async def _stop_starting(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
            if not self._starting.cancelled():
                self._starting.result()

    async def _serve_sandbox(self, channel: socket.socket) -> None:
        gateway, loop, readable = self._gateway, asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(channel.fileno(), readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(channel.fileno())
        descriptors = socket.recv_fds(channel, 1, len(gateway.sandbox_ports), socket.MSG_CMSG_CLOEXEC)[1]
        sockets = [self._resources.enter_context(socket.socket(fileno=each)) for each in descriptors]
        if not sockets:
            return  # the sandbox did not start, and its output says why
        listeners = dict(zip(gateway.sandbox_ports, sockets, strict=True))
        if gateway.model:
            await self._serve_model(listeners[MODEL_PORT])
        proxy = HostProxy(gateway.hosts, gateway.env, self._note_refusal)
        await self._serve_streams(listeners[PROXY_PORT], proxy.serve)
        for port, host in gateway.forwarded.items():
            await self._serve_streams(listeners[port], partial(proxy.forward, host))

    async def _serve_model(self, listener: socket.socket) -> None:
        gateway, model = self._gateway, self._gateway.model
        assert model and self.ledger and gateway.tls
        upstream = model.endpoint()
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=gateway.tls),
            proxy=operator_proxy(gateway.env, URL(upstream.base_url)),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=model.model_timeout_seconds),
        )
        await self._resources.enter_async_context(session)
        relay = ModelRelay(upstream, session, self._key, self.ledger, self._note_refusal)

        async def handle(request: web.BaseRequest) -> web.StreamResponse:
            self._track_handler()
            return await relay.handle(request)

        server = web.Server(handle, handler_cancellation=True, access_log=None)

        def accept() -> asyncio.Protocol:
            return server() if len(server.connections) < MAX_CONNECTIONS else _HangUp()

        self._resources.push_async_callback(server.shutdown)
        await self._listen(asyncio.get_running_loop().create_server(accept, sock=listener))

    async def _serve_streams(
        self, listener: socket.socket, serve: Callable[[Connection], Awaitable[None]]
    ) -> None:
        async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._track_handler()
            # Python 3.11 logs an error for a handler that ends cancelled.
            with closing(writer), suppress(OSError, asyncio.CancelledError):
                if len(self._handlers) > MAX_CONNECTIONS:
                    return self._note_refusal(f"refused a connection: {MAX_CONNECTIONS} are open already")
                await serve((reader, writer))
            return None

        await self._listen(asyncio.start_server(handle, sock=listener))

    async def _listen(self, starting: Awaitable[asyncio.Server]) -> None:
        self._resources.push_async_callback(self._cancel_handlers)
        self._resources.callback((await starting).close)

    def _track_handler(self) -> None:
        if task := asyncio.current_task():
            self._handlers.add(task)
            task.add_done_callback(self._handlers.discard)

    async def _cancel_handlers(self) -> None:
        while self._handlers:
            for task in self._handlers:
                task.cancel()
            await asyncio.wait(self._handlers)

    def _note_refusal(self, text: str) -> None:
        if text not in self._noted and len(self._noted) < MAX_NOTED_REFUSALS:
            self._noted.add(text)
            self._context.log.note(text)


class _HangUp(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


def _tls_context(env: Mapping[str, str]) -> ssl.SSLContext:
    """Trust the system's certificate authorities, and any that the adapter's variables name."""
    context = ssl.create_default_context()
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        try:
            if name in env:
                context.load_verify_locations(env[name])
        except OSError as error:
            raise SetupError(f"env.{name}: cannot load certificates from {env[name]}: {error}") from None
    return context
