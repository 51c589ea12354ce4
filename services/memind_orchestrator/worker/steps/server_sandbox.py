"""Launches an MCP server in the jobs' sandbox, for one workspace."""

import asyncio
import math
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
import mcp
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client._transport import TransportStreams
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from memind_orchestrator.runtime.process import background, log
from memind_orchestrator.worker.aliases import overlap
from memind_orchestrator.worker.assignment import Assignment, JobEnded
from memind_orchestrator.worker.config import WorkerConfig
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.isolation.mounts import Bind, program_paths
from memind_orchestrator.worker.isolation.sandbox import Sandbox
from memind_orchestrator.worker.isolation.supervisor_pool import PauseControl
from memind_orchestrator.worker.job_log import JobLog
from memind_orchestrator.worker.lease_deadline import LeaseDeadline
from memind_orchestrator.worker.plan_settings import McpServer, with_workspace
from memind_orchestrator.worker.redaction import Redactor
from memind_orchestrator.worker.settings import ProcessSettings
from memind_orchestrator.worker.steps.mcp_connections import MAX_MESSAGE_BYTES, Endpoint
from memind_orchestrator.worker.steps.server_git import (
    NO_BACKGROUND_GC,
    GitGuard,
    PrivateGitFolder,
    copy_identity,
)
from memind_orchestrator.worker.steps.server_programs import find_server_program
from memind_orchestrator.worker.workspace import repositories
from memind_schemas.errors import SetupError
from memind_schemas.plan.steps import NodeFailure

T = TypeVar("T")

_GRACE_SECONDS = 0.3
"""Between SIGTERM and SIGKILL. Short, so that a call that timed out is confirmed stopped before it is reported."""
_QUOTED_BYTES = 1000


class ServerLauncher:
    """What every launch of one server shares. Making one raises SetupError if the server cannot be confined."""

    def __init__(self, server: McpServer, config: WorkerConfig, sandbox: Sandbox) -> None:
        if config.confinement != "bubblewrap":
            raise SetupError(
                "a container cannot keep a server to one workspace; set sandbox = false to accept that"
            )
        self.server = server
        self.command = command = find_server_program(server, config.file.parent)
        shown = [*command.code, *server.read_only]
        for path in (*shown, *program_paths(command.program)):
            for alias, workspace in config.workspaces.items():
                if overlap(path.resolve(), workspace.folder):
                    raise SetupError(f"{path} would show the workspace {alias} to every plan; move either")
        # The sandbox's own protection of `.git` is off, because GitGuard's mounts take its place.
        settings = ProcessSettings.model_construct(
            env=server.variables(),
            network=server.network,
            limits=server.limits,
            read_only=shown,
            writable_git=True,
        )
        self.launcher = sandbox.prepare(str(command.program), settings)


class SandboxedServer(Endpoint):
    """One launch of a server, which sees one live workspace.

    It is paused while no call is in flight, so whatever changes in the workspace then is not its doing.
    """

    ends_with_connection = True
    can_be_killed = True

    def __init__(self, launcher: ServerLauncher, workspace: Path) -> None:
        self._launcher = launcher
        self._workspace = workspace
        self._log = _ServerLog()
        self._private_git: PrivateGitFolder | None = None
        self._thread: asyncio.Task[Any] | None = None
        self._unanswered_calls = 0
        self._pause = PauseControl()
        self._checking = asyncio.Lock()
        self._has_run_since_check = False

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[TransportStreams]:
        context = self._context()
        try:
            binds = await self._in_thread(lambda: self._prepare(context))
            async with _stdio() as (streams, stdio, self._output):
                self._has_run_since_check = True
                process = asyncio.create_task(self._run(context, binds, stdio))
                try:
                    yield streams
                finally:
                    context.assignment.stop.set()
                    with anyio.CancelScope(shield=True):
                        await process
        finally:
            with anyio.CancelScope(shield=True):
                # Copying back from a folder that is being removed would delete the real refs.
                if self._thread:
                    await asyncio.wait([self._thread])
                if self._has_run_since_check:
                    with suppress(NodeFailure, OSError):  # No call is left to fail.
                        await asyncio.to_thread(self._guard.refuse_new_repositories)
                await context.close()

    async def is_usable(self, client: mcp.Client) -> bool:
        async with self._checking:
            is_alive = self._pause.is_launched and not self._output.at_eof()
            return is_alive and await self._in_thread(self._is_git_current)

    async def before_call(self) -> None:
        self._unanswered_calls += 1
        async with self._checking:
            self._has_run_since_check = True
            self._pause.resume()

    async def after_call(self) -> None:
        async with self._checking:
            self._unanswered_calls -= 1
            if is_last := self._unanswered_calls == 0:
                await self._pause.pause()
                if not self._pause.is_launched:
                    log.warning("mcp_server_ended", cause="it exited after a call, or could not be paused")
            await self._in_thread(self._accept_changes_to_git)
            self._has_run_since_check = not is_last

    def last_output(self) -> str:
        return self._log.last_lines()

    def _is_git_current(self) -> bool:
        return self._guard.is_current() and (self._private_git is None or self._private_git.is_current())

    def _accept_changes_to_git(self) -> None:
        self._guard.refuse_new_repositories()
        if self._private_git:
            self._private_git.copy_back()

    async def _in_thread(self, work: Callable[[], T]) -> T:
        self._thread = thread = asyncio.create_task(asyncio.to_thread(work))
        return await asyncio.shield(thread)

    def _context(self) -> JobContext:
        """A server outlives the job that launched it, so it has no lease. It still dies with the worker."""
        assignment = Assignment(
            job_id="",
            attempt=1,
            executor="",
            workspace="",
            instruction="",
            cancel_grace=_GRACE_SECONDS,
            progress=lambda text: None,
            stop=asyncio.Event(),
            lease_deadline=LeaseDeadline(math.inf),
        )
        return JobContext(
            assignment,
            self._log,
            Redactor([]),
            source=self._workspace,
            workspace=self._workspace,
            copies_dir=None,
            mounted=True,
            read_only=(),
        )

    def _prepare(self, context: JobContext) -> list[Bind]:
        self._guard = GitGuard(self._workspace)
        git, writable = repositories.own_git_folder(self._workspace), self._launcher.server.writable_git
        if git is None or (git.is_relative_to(self._workspace) and not writable):
            return self._guard.binds
        if writable:
            copy_identity(git, context.home)
        self._private_git = PrivateGitFolder(self._workspace, git, context.scratch / "git", writable=writable)
        # A mount covers the earlier ones beneath it.
        return sorted([*self._guard.binds, *self._private_git.binds], key=lambda bind: bind.place)

    async def _run(
        self, context: JobContext, binds: list[Bind], stdio: tuple[socket.socket, socket.socket]
    ) -> None:
        server, command = self._launcher.server, self._launcher.command
        args = [with_workspace(word, self._workspace) for word in command.args]
        env = {"PATH": command.search_path, **NO_BACKGROUND_GC, **server.workspace_variables(self._workspace)}
        with suppress(JobEnded):
            await self._launcher.launcher.run(
                context, args, env=env, cwd=server.cwd, stdio=stdio, binds=binds, pause=self._pause
            )


class _ServerLog(JobLog):
    """Passes a server's standard error on to the worker's, and keeps its end to explain a failure."""

    _end = b""

    def write(self, output: bytes) -> None:
        sys.stderr.write(output.decode(errors="replace"))
        self._end = (self._end + output)[-_QUOTED_BYTES:]

    def last_lines(self) -> str:
        # A line that was cut may begin with part of a secret, which redaction would not recognise.
        whole = self._end.partition(b"\n")[2] if len(self._end) == _QUOTED_BYTES else self._end
        return whole.decode(errors="replace").strip()


@asynccontextmanager
async def _stdio() -> AsyncIterator[
    tuple[TransportStreams, tuple[socket.socket, socket.socket], asyncio.StreamReader]
]:
    """MCP's stdio transport over sockets: the client's streams, the program's input and output, and our reader."""
    (to_server, stdin), (from_server, stdout) = socket.socketpair(), socket.socketpair()
    _, writer = await asyncio.open_unix_connection(sock=to_server)
    reader, unused = await asyncio.open_unix_connection(sock=from_server, limit=MAX_MESSAGE_BYTES)
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
    with closing(writer.transport), closing(unused.transport), deliver, incoming, outgoing, to_send:
        async with background(_receive(reader, deliver), _send(to_send, writer)):
            yield (incoming, outgoing), (stdin, stdout), reader


async def _receive(
    reader: asyncio.StreamReader, messages: ObjectSendStream[SessionMessage | Exception]
) -> None:
    async with messages:
        with suppress(OSError, ValueError, anyio.BrokenResourceError):  # ValueError: a line over the limit
            while line := await reader.readline():
                with suppress(ValueError):  # many servers print a banner
                    message = jsonrpc_message_adapter.validate_json(line, by_name=False)
                    await messages.send(SessionMessage(message))


async def _send(messages: ObjectReceiveStream[SessionMessage], writer: asyncio.StreamWriter) -> None:
    async for each in messages:
        with suppress(OSError):  # the reader reports a server that has gone
            writer.write(each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
            await writer.drain()
