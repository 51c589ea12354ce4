"""Runs the kit's calls in the background, so that they never delay a Native run."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class BackgroundCall(NamedTuple):
    run: Callable[[], Awaitable[object]]
    skip: Callable[[str], object]
    """Called with the cause if the call is dropped or does not finish."""


class Dispatcher:
    """Runs `concurrency` calls at a time, queues up to `waiting` more, and skips the rest."""

    def __init__(self, concurrency: int, waiting: int) -> None:
        self._concurrency = concurrency
        self._capacity = concurrency + waiting
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._accepted: set[BackgroundCall] = set()
        self._closed = False
        self._queue: asyncio.Queue[BackgroundCall] = asyncio.Queue()
        self._drained = asyncio.Event()

    def submit(self, call: BackgroundCall) -> None:
        """Queue a call without blocking. Safe to call from any thread."""
        with self._lock:
            if has_room := not self._closed and len(self._accepted) < self._capacity:
                self._accepted.add(call)
        if has_room:
            self._loop.call_soon_threadsafe(self._queue.put_nowait, call)
        else:
            call.skip("shutdown" if self._closed else "queue_full")

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as runners:
                for _ in range(self._concurrency):
                    runners.create_task(self._serve())
        finally:
            with self._lock:
                self._closed = True
            while self._accepted:
                self._accepted.pop().skip("shutdown")

    async def drained(self) -> None:
        while self._accepted:
            self._drained.clear()
            await self._drained.wait()

    async def _serve(self) -> None:
        # Python 3.11's `wait_for`, which the NATS client uses, can swallow a cancellation.
        while not _is_cancelled():
            call = await self._queue.get()
            await call.run()
            self._accepted.remove(call)
            if not self._accepted:
                self._drained.set()


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
