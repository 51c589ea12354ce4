"""`Client`, which combines the methods of every area and adds subscriptions."""

import re
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from memind_orchestrator.client.audit import AuditCalls
from memind_orchestrator.client.canary import CanaryCalls
from memind_orchestrator.client.events import EventCalls
from memind_orchestrator.client.output import OutputCalls
from memind_orchestrator.client.plans import PlanCalls
from memind_orchestrator.client.rollout import RolloutCalls
from memind_orchestrator.client.routing import RoutingCalls
from memind_orchestrator.client.runs import RunCalls
from memind_orchestrator.client.shadow import ShadowCalls
from memind_orchestrator.client.subscription import Subscription
from memind_orchestrator.client.users import UserCalls
from memind_orchestrator.client.webhooks import WebhookCalls
from memind_orchestrator.client.workers import WorkerCalls
from memind_schemas import pages
from memind_schemas.errors import Refusal
from memind_schemas.feeds import Feed, StateT, Update

_VALID_KEY = re.compile(r"[^\ud800-\udfff]+")


class Client(
    RunCalls,
    WorkerCalls,
    OutputCalls,
    EventCalls,
    RoutingCalls,
    RolloutCalls,
    ShadowCalls,
    CanaryCalls,
    PlanCalls,
    AuditCalls,
    UserCalls,
    WebhookCalls,
):
    """The orchestrator's client, with a method for each command and read. A failure raises `Refusal`."""

    def subscribe(
        self,
        feed: Feed[StateT],
        key: str | None = None,
        *,
        cursor: str | None = None,
        from_current: bool = False,
    ) -> Subscription[StateT]:
        """Subscribe to the updates of a feed, or of one key in it, starting now.

        With a `cursor`, resume after it instead; `CursorExpired` is raised if that is no longer possible. Without a
        cursor, `from_current` yields the current state of every key first.
        """
        if self.role not in ("service", "admin"):
            raise Refusal("forbidden", f"projection streams are not open to the {self.role} role")
        if key is not None and not _VALID_KEY.fullmatch(key):
            raise Refusal("invalid_request", "key: must be text, and not empty")
        current = partial(self._current_state, feed, key) if from_current else None
        return Subscription(self.nats, feed, key, cursor, current, self.timeout)

    async def _current_state(
        self, feed: Feed[Any], key: str | None
    ) -> AsyncIterator[tuple[int, list[Update[Any]]]]:
        if key is None and feed.listing:
            after = None
            while True:
                page = await self.read(
                    feed.listing, feed.listing.query(after=after, limit=pages.MAX_PAGE_SIZE)
                )
                yield page.position, [feed.update(state) for state in getattr(page, feed.name)]
                if (after := page.next_cursor) is None:
                    return
        try:
            state = await self.read(feed.single, feed.single.query(*([key] if feed.key_field else [])))
        except Refusal as refusal:
            if refusal.code not in ("not_found", "run_deleted"):
                raise
        else:
            # A single-state feed can change with time alone, at the same position. Do not skip that update.
            yield state.position if feed.key_field else max(state.position - 1, 0), [feed.update(state)]
