"""What a tool is told about one call, and what of that call may still be at work after it has ended."""

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(slots=True)
class ToolCallContext:
    idempotency_key: str
    workspace: Path
    activities: list[asyncio.Future[Any]] = field(default_factory=list)
    """A thread cannot be killed, nor can a call to a server. Each of these is done once it is known to be."""

    @property
    def has_stopped(self) -> bool:
        return all(activity.done() for activity in self.activities)

    async def stopped(self, seconds: float | None = None) -> None:
        if not self.has_stopped:
            await asyncio.wait(self.activities, timeout=seconds)
