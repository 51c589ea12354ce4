"""The worker's side of its guard processes: starts them, reuses them, and relays a job to one."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from memind_orchestrator.worker import guard
from memind_orchestrator.worker.assignment import Assignment


class GuardLost(Exception):
    """The guard died before it reported the end of its processes."""


class Guard(NamedTuple):
    process: asyncio.subprocess.Process
    channel: socket.socket

    def tell(self, **order: float) -> None:
        # A dead guard is noticed by whoever waits for its answer.
        with suppress(OSError):
            self.channel.send(json.dumps(order).encode())

    async def dismiss(self) -> None:
        """It kills whatever it still has before it exits."""
        self.channel.close()
        await self.process.wait()


class Guards:
    """Starting an interpreter costs more than a short job does, so a guard serves job after job."""

    def __init__(self) -> None:
        self._idle: list[Guard] = []

    async def run(
        self, launch: dict[str, Any], assignment: Assignment, on_output: Callable[[bytes], None]
    ) -> tuple[str, int]:
        """How the launch ended (exited, stopped or fenced), and its exit status."""
        hired = await self._hire()
        try:
            answer = await _relay(hired, launch, assignment, on_output)
        except BaseException:
            await hired.dismiss()
            raise
        self._idle.append(hired)
        return answer["ending"], answer["status"]

    async def close(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(each.dismiss() for each in idle))

    async def _hire(self) -> Guard:
        while self._idle:
            hired = self._idle.pop()
            if hired.process.returncode is None:
                return hired
            await hired.dismiss()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            try:
                process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-I", "-S", guard.__file__),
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
        return Guard(process, ours)


async def _relay(
    hired: Guard, launch: dict[str, Any], assignment: Assignment, on_output: Callable[[bytes], None]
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
            on_output(output)
        else:
            loop.remove_reader(reading)
        return bool(output)

    async def pass_on_stop() -> None:
        await assignment.stop.wait()
        hired.tell(grace=assignment.cancel_grace)

    stopping = asyncio.create_task(pass_on_stop())
    try:
        try:
            message = json.dumps(launch | {"deadline": assignment.fence.deadline}).encode()
            socket.send_fds(hired.channel, [message], [writing])
        finally:
            os.close(writing)
        loop.add_reader(reading, read)
        with assignment.fence.watched_by(lambda deadline: hired.tell(deadline=deadline)):
            reply = await loop.sock_recv(hired.channel, 4096)
        if not reply:
            raise GuardLost
        while read():
            pass
    except ConnectionError as error:
        raise GuardLost from error
    finally:
        stopping.cancel()
        loop.remove_reader(reading)
        os.close(reading)
    answer: dict[str, Any] = json.loads(reply)
    return answer
