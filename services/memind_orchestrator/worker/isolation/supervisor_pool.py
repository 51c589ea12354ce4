"""A pool of supervisor processes, and the worker's side of the conversation with one."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

from memind_orchestrator.worker.assignment import Assignment
from memind_orchestrator.worker.isolation import supervisor_process


class SupervisorLost(Exception):
    """The supervisor died before it reported the end of its processes."""


class Channels(NamedTuple):
    """How the worker and a launched program are connected. The sockets are closed once the program has them."""

    on_output: Callable[[bytes], None]
    stdio: tuple[socket.socket, socket.socket] | None = None
    """Standard input and output. Without it, input is empty, and output goes to `on_output` as errors do."""
    extra: socket.socket | None = None
    """Descriptor 3."""
    stop: asyncio.Event | None = None
    """Set to stop the program with the job's grace. Without it, the job's own stop does that."""
    kill: asyncio.Event | None = None
    """Set to stop the program with no grace."""
    pause: "PauseControl | None" = None


class Supervisor(NamedTuple):
    process: asyncio.subprocess.Process
    channel: socket.socket

    def send(self, **message: float) -> None:
        # If the supervisor is dead, the wait for its reply finds that out.
        with suppress(OSError):
            self.channel.send(json.dumps(message).encode())

    async def close(self) -> None:
        """The supervisor kills any processes that it still has, and exits."""
        self.channel.close()
        await self.process.wait()


class PauseControl:
    """Pauses and resumes every process of one launch under bubblewrap."""

    def __init__(self) -> None:
        self._supervisor: Supervisor | None = None
        self._nothing_runs = asyncio.Event()

    @property
    def is_launched(self) -> bool:
        return self._supervisor is not None

    async def pause(self) -> None:
        """Returns once no process runs. A launch that cannot be paused has then been killed."""
        if self._supervisor:
            self._nothing_runs.clear()
            self._supervisor.send(pause=True)
            await self._nothing_runs.wait()

    def resume(self) -> None:
        if self._supervisor:
            self._supervisor.send(pause=False)

    def confirm_pause(self) -> None:
        self._nothing_runs.set()

    @contextmanager
    def attached_to(self, supervisor: Supervisor) -> Iterator[None]:
        self._supervisor = supervisor
        try:
            yield
        finally:
            self._supervisor = None
            self._nothing_runs.set()


class SupervisorPool:
    """Starting an interpreter costs more than a short job does, so supervisors are reused."""

    def __init__(self) -> None:
        self._idle: list[Supervisor] = []

    async def run(
        self, launch: dict[str, Any], assignment: Assignment, channels: Channels
    ) -> tuple[str, int]:
        """How the launch ended (exited, stopped or fenced), and its exit status."""
        supervisor = await self._acquire()
        try:
            answer = await _relay(supervisor, launch, assignment, channels)
        except BaseException:
            await supervisor.close()
            raise
        self._idle.append(supervisor)
        return answer["ending"], answer["status"]

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(each.close() for each in idle))

    async def _acquire(self) -> Supervisor:
        while self._idle:
            supervisor = self._idle.pop()
            if supervisor.process.returncode is None:
                return supervisor
            await supervisor.close()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-I", "-S", supervisor_process.__file__),
                    stdin=theirs.fileno(),
                    stdout=asyncio.subprocess.DEVNULL,
                    env={"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")},
                    cwd="/",
                    # Outside the worker's process group, which Ctrl-Z freezes as a whole.
                    start_new_session=True,
                )
            except BaseException:
                ours.close()
                raise
        ours.setblocking(False)
        return Supervisor(process, ours)


async def _relay(
    supervisor: Supervisor, launch: dict[str, Any], assignment: Assignment, channels: Channels
) -> dict[str, Any]:
    loop = asyncio.get_running_loop()
    reading, writing = os.pipe()
    os.set_blocking(reading, False)

    def read() -> bool:
        try:
            output = os.read(reading, 65536)
        except BlockingIOError:
            return False
        if output:
            channels.on_output(output)
        else:
            loop.remove_reader(reading)
        return bool(output)

    async def pass_on(stop: asyncio.Event, grace: float) -> None:
        await stop.wait()
        supervisor.send(grace=grace)

    stops = ((channels.stop or assignment.stop, assignment.cancel_grace), (channels.kill, 0))
    stopping = [asyncio.create_task(pass_on(stop, grace)) for stop, grace in stops if stop]
    try:
        with ExitStack() as sent:
            sent.callback(os.close, writing)
            if channels.stdio:
                descriptors = [*(sent.enter_context(each).fileno() for each in channels.stdio), writing]
            else:
                descriptors = [os.open(os.devnull, os.O_RDONLY), writing, writing]
                sent.callback(os.close, descriptors[0])
            if channels.extra:
                descriptors.append(sent.enter_context(channels.extra).fileno())
            message = json.dumps(launch | {"deadline": assignment.lease_deadline.deadline}).encode()
            socket.send_fds(supervisor.channel, [message], descriptors)
        loop.add_reader(reading, read)
        with (
            assignment.lease_deadline.watched_by(lambda deadline: supervisor.send(deadline=deadline)),
            channels.pause.attached_to(supervisor) if channels.pause else nullcontext(),
        ):
            while (reply := await loop.sock_recv(supervisor.channel, 4096)) == supervisor_process.PAUSED:
                assert channels.pause
                channels.pause.confirm_pause()
        if not reply:
            raise SupervisorLost
        while read():
            pass
    except ConnectionError as error:
        raise SupervisorLost from error
    finally:
        for task in stopping:
            task.cancel()
        loop.remove_reader(reading)
        os.close(reading)
    answer: dict[str, Any] = json.loads(reply)
    return answer
