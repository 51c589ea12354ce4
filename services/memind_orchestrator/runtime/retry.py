"""Retries an operation for as long as PostgreSQL, NATS or the engine is unavailable or overloaded."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from memind_orchestrator.runtime.process import log
from memind_schemas.errors import TRANSIENT, Refusal

T = TypeVar("T")

RETRY_SECONDS = 0.25


async def retry_forever(action: str, attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt` until it stops raising a transient `Refusal`. Each new cause is logged once."""
    cause = None
    while True:
        try:
            return await attempt()
        except Refusal as refusal:
            if refusal.code not in TRANSIENT:
                raise
            if refusal.message != cause:
                log.warning(f"{action}_delayed", cause=(cause := refusal.message))
        await asyncio.sleep(RETRY_SECONDS)
