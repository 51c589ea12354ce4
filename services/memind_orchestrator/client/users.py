"""Client methods that find, export and erase what is stored about a user. They need the admin role."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, Unpack, cast
from uuid import uuid4

from memind_orchestrator.client.base import BaseClient, encode_request
from memind_orchestrator.client.runs import RunFilters
from memind_schemas import commands, reads
from memind_schemas.codec import decode_reply
from memind_schemas.errors import Refusal
from memind_schemas.pages import RunPage
from memind_schemas.users import (
    USER_EXPORT_PATH,
    EraseUser,
    ExportReceipt,
    ExportUser,
    ListUserRuns,
    UserErasure,
    UserExportLine,
)

_POLL_SECONDS = 0.25


class UserCalls(BaseClient):
    async def list_user_runs(self, user_id: str, **filters: Unpack[RunFilters]) -> RunPage:
        return await self.read(reads.USER_RUNS, ListUserRuns(user_id=user_id, **filters))

    async def export_user(self, user_id: str) -> AsyncIterator[UserExportLine]:
        """Yield each line of the user's export. The last is an `ExportReceipt`, or else `Refusal` is raised."""
        async with aclosing(self.http.lines(USER_EXPORT_PATH, encode_request(ExportUser(user_id)))) as lines:
            async for text in lines:
                line: UserExportLine = decode_reply(text, cast(Any, UserExportLine))
                yield line
                if isinstance(line, ExportReceipt):
                    return
        raise Refusal("unavailable", "the export was cut off; start it again")

    async def erase_user(
        self,
        user_id: str,
        *,
        apply: bool = False,
        erasure_id: str | None = None,
        wait: float = 60,
        on_progress: Callable[[UserErasure], object] = lambda _: None,
    ) -> UserErasure:
        """Count what is stored about a user or, with `apply`, erase all of it.

        Open runs are cancelled. If one has not ended after `wait` seconds, the reply has no `receipt`:
        call again with its `erasure_id`.
        """
        request = EraseUser(user_id, apply, erasure_id or str(uuid4()))
        deadline = math.inf
        while True:
            reply = await self.send(commands.ERASE_USER, request)
            on_progress(reply)
            if reply.receipt or not apply:
                return reply
            if reply.is_waiting:
                deadline = min(deadline, time.monotonic() + wait)
                if time.monotonic() >= deadline:
                    return reply
                await asyncio.sleep(_POLL_SECONDS)
