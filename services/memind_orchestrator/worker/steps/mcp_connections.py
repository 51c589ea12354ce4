"""Keeps connections to an MCP server open between calls, and replaces one that has failed."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from pathlib import Path

import anyio
import httpx2
import mcp
from mcp.client._transport import TransportStreams
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from memind_orchestrator.worker.plan_settings import McpServer, with_workspace
from memind_schemas.plan.steps import NodeFailure

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
CONNECT_SECONDS = 60


class Endpoint:
    """How one connection reaches its server."""

    ends_with_connection = False
    """If the connection is lost, the server has exited, and its calls with it."""
    can_be_killed = False
    """Closing the connection kills every process that the server started."""

    def transport(self) -> AbstractAsyncContextManager[TransportStreams]:
        raise NotImplementedError

    async def is_usable(self, client: mcp.Client) -> bool:
        """Asked before each call, or a call to a server that was already dead would look like one that crashed it."""
        try:
            await client.session.list_tools()
        except Exception:
            return False
        return True

    async def before_call(self) -> None:
        pass

    async def after_call(self) -> None:
        pass

    def last_output(self) -> str:
        return ""


class RemoteServer(Endpoint):
    def __init__(self, url: str) -> None:
        self._url = url

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[TransportStreams]:
        # By default the SDK ends a call after 300 s, and closes the connection when any one request fails.
        # Here only the tool's own timeout limits a call.
        async with (
            httpx2.AsyncClient(timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS)) as http,
            streamable_http_client(
                self._url,
                http_client=http,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams


class UnconfinedServer(Endpoint):
    ends_with_connection = True

    def __init__(self, server: McpServer, workspace: Path) -> None:
        self._parameters = mcp.StdioServerParameters(
            command=server.program or "",
            args=[with_workspace(word, workspace) for word in server.args],
            env=server.variables() | server.workspace_variables(workspace),
            cwd=server.cwd or (workspace if server.is_per_workspace else None),
        )

    def transport(self) -> AbstractAsyncContextManager[TransportStreams]:
        return stdio_client(self._parameters)


class Connection:
    """One launch of a server, or one session with a remote one."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.is_retired = False
        self._users = 0
        self._idle_timer: asyncio.TimerHandle | None = None
        self._opened = asyncio.Future[mcp.Client | NodeFailure]()
        self._opening = anyio.move_on_after(CONNECT_SECONDS)
        self._closing = asyncio.Event()
        # The SDK requires one task to both enter and exit its client.
        self.lifetime = asyncio.create_task(self._hold_open())
        """Done once the connection has closed."""

    async def client(self) -> mcp.Client:
        opened = await asyncio.shield(self._opened)
        if isinstance(opened, NodeFailure):
            raise opened
        return opened

    async def is_usable(self) -> bool:
        """One that is still opening counts as usable, so that calls which arrive together share a launch."""
        if self.is_retired or self.lifetime.done():
            return False
        return not self._opened.done() or await self.endpoint.is_usable(await self.client())

    def acquire(self) -> None:
        self._users += 1
        if self._idle_timer:
            self._idle_timer.cancel()

    def release(self, idle_seconds: float | None) -> None:
        self._users -= 1
        if self.is_retired:
            self.retire()
        elif self._users == 0 and idle_seconds is not None:
            self._idle_timer = asyncio.get_running_loop().call_later(idle_seconds, self.retire)

    def retire(self) -> None:
        """Take no more calls, and close once those under way have ended."""
        self.is_retired = True
        if self._users == 0:
            self.close()

    def close(self) -> None:
        self._closing.set()
        if not self._opened.done():
            self._opening.cancel()

    def failure(self, what_happened: str, error: BaseException) -> NodeFailure:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, NodeFailure):
            return error
        output = self.endpoint.last_output()
        cause = f"{what_happened} ({str(error) or type(error).__name__})"
        return NodeFailure("unavailable", f"{cause}; its last output was: {output}" if output else cause)

    async def _hold_open(self) -> None:
        cause: Exception = TimeoutError(f"it did not answer within {CONNECT_SECONDS} s")
        try:
            with self._opening:
                # Results are validated by the caller instead, with a validator that cannot hang or fetch a URL.
                async with mcp.Client(self.endpoint.transport(), validate_tool_results=False) as client:
                    self._opening.deadline = math.inf
                    self._opened.set_result(client)
                    await self._closing.wait()
        except Exception as error:
            cause = error
        if not self._opened.done():
            self._opened.set_result(self.failure("cannot connect to the server", cause))


class Connections:
    """The connections to one server: one for each workspace in use, or one for all if it has no workspace."""

    def __init__(self, server: McpServer, endpoint_for: Callable[[Path], Endpoint]) -> None:
        self._server = server
        self._endpoint_for = endpoint_for
        self._current: dict[Path | None, Connection] = {}
        self._unclosed: set[Connection] = set()
        self._git_locks: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def use(self, workspace: Path) -> AsyncIterator[Connection]:
        key = workspace if self._server.is_per_workspace else None
        idle_seconds = self._server.idle_seconds if key else None
        # Git's state is copied back after each call, so another call must not be halfway through changing it.
        async with self._git_locks[workspace] if self._server.writable_git else nullcontext():
            while True:
                is_new = key not in self._current
                connection = self._open(key, workspace) if is_new else self._current[key]
                connection.acquire()
                try:
                    if is_new or await connection.is_usable():
                        yield connection
                        return
                    connection.retire()
                    self._forget(key, connection)
                finally:
                    connection.release(idle_seconds)

    async def aclose(self) -> None:
        for connection in self._unclosed:
            connection.close()
        await asyncio.gather(*(connection.lifetime for connection in self._unclosed))

    def _open(self, key: Path | None, workspace: Path) -> Connection:
        connection = self._current[key] = Connection(self._endpoint_for(workspace))
        self._unclosed.add(connection)
        connection.lifetime.add_done_callback(lambda _: self._unclosed.discard(connection))
        connection.lifetime.add_done_callback(lambda _: self._forget(key, connection))
        return connection

    def _forget(self, key: Path | None, connection: Connection) -> None:
        if self._current.get(key) is connection:
            del self._current[key]
