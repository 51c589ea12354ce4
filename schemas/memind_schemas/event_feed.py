"""The feed of public events: the log in order, for those who build read models of their own."""

from typing import Annotated, Any, get_args

from msgspec import Meta

from memind_schemas.base import Record
from memind_schemas.canary import GuardEvent
from memind_schemas.erasure import Erased
from memind_schemas.jobs import JobEvent
from memind_schemas.pages import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, PublicEvent, Query
from memind_schemas.plan.events import PlanEvent
from memind_schemas.plan.execution import ExecutionEvent
from memind_schemas.portal import PortalEventRecorded
from memind_schemas.rollout import RolloutEvent
from memind_schemas.routing import RoutingEvent
from memind_schemas.runs import RunEvent
from memind_schemas.workers import HoldEvent

EVENT_STREAM_PATH = "/v1/streams/events"

_EVENTS: dict[str, Any] = {
    "run": RunEvent,
    "job": JobEvent,
    "execution": ExecutionEvent,
    "plan": PlanEvent,
    "portal": PortalEventRecorded,
    "routing": RoutingEvent,
    "rollout": RolloutEvent,
    "guard": GuardEvent,
    "hold": HoldEvent,
}
KINDS = {kind: {each.TYPE for each in get_args(events | Erased)} for kind, events in _EVENTS.items()}
"""The kinds of stream in the feed, with their types of event. The others are about tokens, or are bookkeeping."""

WAIT_SECONDS = 2.0


class FollowEvents(Query):
    """Stream public events as server-sent events, in log order."""

    after: str | None = None
    """A cursor, or a bare position. Without it, the feed starts at the beginning of the log."""
    kinds: str | None = None
    """Only these kinds of stream, with commas between them, such as `run,job`."""
    types: str | None = None
    """Only these types of event, with commas between them. `stream_erased` is always included."""


class ListEvents(FollowEvents):
    """List public events in log order."""

    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = DEFAULT_PAGE_SIZE
    wait: Annotated[bool, Meta(extra_json_schema={"x-wait-ms": int(WAIT_SECONDS * 1000)})] = False
    """If there is nothing new, wait up to two seconds for an event."""


class FeedPage(Record):
    events: list[PublicEvent]
    cursor: str
    """Pass it as `after` to go on. It also moves past the events that the filters left out."""
    more: bool
    """Whether the log goes on after `cursor`. If so, ask again, even if this page is empty."""
