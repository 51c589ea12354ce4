"""Retries a request after transient failures. This is safe because every command is idempotent."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from memind_schemas.errors import TRANSIENT, Refusal

T = TypeVar("T")

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5


async def retry_transient(attempt: Callable[[float], Awaitable[T]], timeout: float) -> T:
    """Call `attempt` with jittered backoff for up to `timeout` seconds, passing it the seconds that remain."""
    deadline, left, pause = time.monotonic() + timeout, timeout, _FIRST_PAUSE
    previous: Refusal | None = None
    while True:
        try:
            return await attempt(left)
        except Refusal as refusal:
            if refusal.code not in TRANSIENT:
                raise
            await asyncio.sleep(min(random.uniform(pause / 2, pause), deadline - time.monotonic()))
            left, pause = deadline - time.monotonic(), min(2 * pause, _LONGEST_PAUSE)
            if previous is None or refusal.code != "unavailable":
                previous = refusal
            if left >= _FIRST_PAUSE:
                continue
            if previous.code == refusal.code:
                raise
            # The deadline may have interrupted the last attempt, so the earlier failure is more informative.
            if previous.code == "projection_lagging":
                raise previous from None
            # An interrupted command may have been committed, so its code stays `unavailable`.
            raise Refusal(refusal.code, f"{refusal.message}; before that, {previous}") from None
