"""Runs blocking file work off the event loop, so that heartbeats go on."""

import asyncio
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def in_thread(work: Callable[[threading.Event], T], stop: asyncio.Event | None = None) -> T:
    """Run blocking `work`, whose argument is set when `stop` is, or when this task is cancelled."""
    stopped = threading.Event()

    async def forward_stop() -> None:
        if stop:
            await stop.wait()
            stopped.set()

    forwarding = asyncio.create_task(forward_stop())
    try:
        return await asyncio.to_thread(work, stopped)
    finally:
        forwarding.cancel()
        stopped.set()
