"""Runs a job's program in a sandbox, with resource limits and a gateway, under a supervisor."""

import asyncio
import ctypes
import os
import resource
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from memind_orchestrator.worker.assignment import LEASE_LAPSED, STOPPED, JobEnded, Result
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.gateway.server import Gateway, GatewaySession
from memind_orchestrator.worker.isolation import bubblewrap, supervisor_process
from memind_orchestrator.worker.isolation.bubblewrap import Bubblewrap, untrusted_config
from memind_orchestrator.worker.isolation.mounts import Bind
from memind_orchestrator.worker.isolation.supervisor_pool import (
    Channels,
    PauseControl,
    SupervisorLost,
    SupervisorPool,
)
from memind_orchestrator.worker.model_endpoint import ModelEndpoint
from memind_orchestrator.worker.settings import Limits, ModelSettings, ProcessSettings
from memind_schemas.errors import SetupError

__all__ = ["PATH", "Launcher", "Sandbox", "untrusted_config"]

MIB = 1024 * 1024
MAX_LINE_BYTES = MIB
PATH = "/usr/local/bin:/usr/bin:/bin"


class Sandbox:
    """Makes launchers for a worker's process adapters, which share one pool of supervisors."""

    def __init__(self, confined: bool, data_directories: Sequence[Path], etc_cache: Path) -> None:
        self.supervisors = SupervisorPool()
        self._confined = confined
        self._data_directories = data_directories
        self._etc_cache = etc_cache

    def prepare(self, program: str, settings: ProcessSettings) -> "Launcher":
        """Raises SetupError unless this machine can run `program` safely."""
        if sys.platform != "linux":
            raise SetupError("process adapters need Linux; run this worker in a container")
        gateway = Gateway(settings, own_network=self._confined and settings.network is not True)
        if self._confined:
            wrapper = Bubblewrap(
                program, settings, gateway.sandbox_ports, self._data_directories, self._etc_cache
            )
            return Launcher(self.supervisors, program, settings, gateway, wrapper)
        for directory in self._data_directories:
            if os.access(directory, os.X_OK):
                raise SetupError(f"agents could read {directory}; keep it out of the worker's container")
        _hide_worker_from_proc()
        return Launcher(self.supervisors, program, settings, gateway, None)


class Launcher:
    """Runs one program in the sandbox, once for each job."""

    def __init__(
        self,
        supervisors: SupervisorPool,
        program: str,
        settings: ProcessSettings,
        gateway: Gateway,
        wrapper: Bubblewrap | None,
    ) -> None:
        self._supervisors = supervisors
        self._program = program
        self._settings = settings
        self._gateway = gateway
        self._wrapper = wrapper
        self._limits = _resource_limits(settings.limits)
        self._env = gateway.program_env()

    async def run(
        self,
        context: JobContext,
        arguments: Sequence[str],
        *,
        env: Mapping[str, str],
        model_env: Callable[[ModelEndpoint], Mapping[str, str]] = ModelEndpoint.variables,
        on_line: Callable[[str], None] | None = None,
        cwd: Path | None = None,
        hidden: Sequence[str] = (),
        binds: Sequence[Bind] = (),
        stdio: tuple[socket.socket, socket.socket] | None = None,
        stop: asyncio.Event | None = None,
        pause: PauseControl | None = None,
    ) -> int:
        """The exit status, once every process is gone.

        Raises JobEnded after a stop or a lapsed lease, at a cap, and when the model has failed.
        `model_env` gives the variables that tell the program where its model is.
        `hidden` names files and directories of the workspace that the program must find empty.
        `binds` are mounted over the workspace, in order.
        `stdio` become its standard input and output, and are closed here.
        With `stop`, the program gets SIGTERM only when the caller sets it, as it must soon after a job's stop.
        """
        with ExitStack() as sockets:
            for each in stdio or ():
                sockets.enter_context(each)
            async with GatewaySession(self._gateway, context) as gateway:
                model = await self._model(gateway)
                launch = self._launch(
                    context, arguments, {**env, **(model_env(model) if model else {})}, cwd, hidden, binds
                )
                ledger = gateway.ledger
                channels = Channels(
                    _output_reader(context, on_line),
                    stdio,
                    stop=stop,
                    kill=ledger.ended if ledger else None,
                    pause=pause,
                )
                ending, status = await self._supervise(launch, context, channels, gateway)
        if ending == "fenced":
            raise JobEnded(LEASE_LAPSED, "killed, because the lease was not renewed in time")
        if ledger and ledger.ending:
            raise ledger.ending
        job_was_stopped = context.assignment.stop.is_set() if stop else ending == "stopped"
        if job_was_stopped:
            raise JobEnded(STOPPED)
        # Agents exit with 0 after a model failure. Any other program's 0 is trusted.
        if ledger and ledger.last_failure and (status != 0 or self._settings.is_agent):
            raise JobEnded(ledger.last_failure.result)
        return status

    async def _model(self, gateway: GatewaySession) -> ModelEndpoint | None:
        settings = self._settings
        if settings.gateway_model:
            return await gateway.open_model()
        return settings.endpoint() if isinstance(settings, ModelSettings) and settings.model else None

    def _launch(
        self,
        context: JobContext,
        arguments: Sequence[str],
        env: Mapping[str, str],
        cwd: Path | None,
        hidden: Sequence[str],
        binds: Sequence[Bind],
    ) -> dict[str, Any]:
        cwd = cwd or context.program_workspace
        if self._wrapper is None and (present := next(filter(context.workspace_has, hidden), None)):
            raise untrusted_config(present)
        wrapper = self._wrapper.command(context, cwd, hidden, binds) if self._wrapper else []
        return {
            "argv": [*wrapper, self._program, *arguments],
            "wrappers": bubblewrap.GENERATIONS if wrapper else 0,
            "env": {"PATH": PATH, "HOME": str(context.home), "LANG": "C.UTF-8", **env, **self._env},
            "cwd": "/" if wrapper else str(cwd),
            "limits": self._limits,
            "scratch": str(context.scratch),
        }

    async def _supervise(
        self, launch: dict[str, Any], context: JobContext, channels: Channels, gateway: GatewaySession
    ) -> tuple[str, int]:
        if self._gateway.sandbox_ports:
            channels = channels._replace(extra=gateway.expect_listeners())
        try:
            return await self._supervisors.run(launch, context.assignment, channels)
        except SupervisorLost:
            # A sandbox dies with its supervisor. Without a sandbox, processes may have survived.
            lost = Result("failed", "guard_lost", retryable=True, confirmed_stopped=self._wrapper is not None)
            raise JobEnded(lost, "the job's supervisor process was killed") from None


def _hide_worker_from_proc() -> None:
    """Keep other processes of the same user from reading the worker's token and keys in /proc."""
    supervisor_process.prctl(supervisor_process.PR_SET_DUMPABLE, 0)
    # With CAP_SYS_ADMIN, root can still read the memory that the environment arrived in. So blank that.
    getenv = supervisor_process.libc.getenv
    getenv.restype = ctypes.c_void_p
    for name, value in os.environb.items():
        if address := getenv(name):
            ctypes.memset(address, 0, len(ctypes.string_at(address)))
            os.putenv(name, value)


def _output_reader(context: JobContext, on_line: Callable[[str], None] | None) -> Callable[[bytes], None]:
    unfinished = b""

    def on_output(output: bytes) -> None:
        nonlocal unfinished
        context.log.write(output)
        if on_line is None:
            return
        *lines, unfinished = (unfinished + output).split(b"\n")
        unfinished = unfinished[:MAX_LINE_BYTES]
        for line in filter(None, lines):
            on_line(line.decode(errors="replace"))

    return on_output


def _resource_limits(limits: Limits) -> list[tuple[int, int]]:
    return [
        # Not RLIMIT_AS: Node, Go and the JVM reserve far more address space than they use.
        (resource.RLIMIT_DATA, limits.memory_mib * MIB),
        (resource.RLIMIT_FSIZE, limits.file_size_mib * MIB),
        (resource.RLIMIT_NOFILE, limits.open_files),
        (resource.RLIMIT_CPU, limits.cpu_seconds),
        (resource.RLIMIT_CORE, 0),
    ]
