"""Does work beside the Native run: a few calls at once, a bounded number waiting, and no more."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from typing import NamedTuple


class BackgroundCall(NamedTuple):
    run: Callable[[], Awaitable[object]]
    skip: Callable[[str], object]
    """Called with the cause, if the errand is not run to its end."""


class Dispatcher:
    def __init__(self, concurrency: int, waiting: int) -> None:
        self._concurrency = concurrency
        self._capacity = concurrency + waiting
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._accepted: set[BackgroundCall] = set()
        self._closed = False
        self._queue: asyncio.Queue[BackgroundCall] = asyncio.Queue()
        self._emptied = asyncio.Event()

    def submit(self, errand: BackgroundCall) -> None:
        """From any thread, and without waiting."""
        with self._lock:
            if has_room := not self._closed and len(self._accepted) < self._capacity:
                self._accepted.add(errand)
        if has_room:
            self._loop.call_soon_threadsafe(self._queue.put_nowait, errand)
        else:
            errand.skip("shutdown" if self._closed else "queue_full")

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

    async def emptied(self) -> None:
        while self._accepted:
            self._emptied.clear()
            await self._emptied.wait()

    async def _serve(self) -> None:
        # Python 3.11's `wait_for`, which the NATS client uses, can swallow a cancellation.
        while not _is_cancelled():
            errand = await self._queue.get()
            await errand.run()
            self._accepted.remove(errand)
            if not self._accepted:
                self._emptied.set()


def _is_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
