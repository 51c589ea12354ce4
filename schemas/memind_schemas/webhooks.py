"""Webhooks: the endpoints that an admin sets, and the messages that are sent to them."""

from datetime import datetime
from typing import Annotated, Literal, get_args

from msgspec import UNSET, Meta, UnsetType

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Label
from memind_schemas.pages import Query
from memind_schemas.runs import RunStatus

MessageType = Literal[
    "guard.tripped", "rollout.moved", "readiness.changed", "plan.awaits_review", "run.halted", "run.ended"
]
MESSAGE_TYPES: tuple[MessageType, ...] = get_args(MessageType)

MAX_COUNTED_MESSAGES = 10_000


class AddWebhook(Request):
    """Send messages about later events to an address. The address and the secret are never shown again."""

    name: Label
    url: Annotated[str, Meta(max_length=2048)]
    secret: Annotated[str, Meta(max_length=128)]
    """`whsec_`, and then 24 to 64 random bytes in base64. The caller generates it."""
    events: Annotated[tuple[MessageType, ...], Meta(min_length=1)] = MESSAGE_TYPES


class RemoveWebhook(Request):
    """Stop sending to an endpoint, drop its pending messages, and erase its address and secret."""

    name: Label


class RecordReadiness(Request):
    """Record the readiness verdict, if it differs from the last one recorded. Only the api sends this."""

    failed_checks: Annotated[tuple[Label, ...], Meta(max_length=100)]
    """Empty if the verdict is "ready"."""


class ListWebhooks(Query):
    """List the endpoints, sorted by name, with the state of their deliveries."""


class WebhookReply(Record):
    changed: bool
    """False if the command was a repeat."""
    position: int


class Webhook(Record):
    """An endpoint, without its address and secret."""

    name: str
    events: tuple[MessageType, ...]
    added_at: datetime
    delivered: int
    last_delivered_at: datetime | None
    pending: int
    """How many messages the receiver has not accepted yet. Counting stops at 10,000."""
    last_error: str | None
    """Null unless a pending message has failed."""


class Webhooks(Record):
    webhooks: list[Webhook]


# Messages


class GuardTrippedData(Record):
    executor: str
    epoch: int
    counted_runs: int
    counted_failures: int
    baseline_success_rate: float


class RolloutMovedData(Record):
    number: int
    move: str
    """`started`, `widened`, `completed`, `paused`, `resumed` or `aborted`."""
    percent: int
    routing_version: int
    paused_by: str | None


class ReadinessChangedData(Record):
    ready: bool
    failed_checks: tuple[str, ...]


class PlanAwaitsReviewData(Record):
    plan_id: str
    digest: str


class RunData(Record):
    """A run, as it was when it halted or ended."""

    run_id: str
    status: RunStatus
    reason: str | None
    native_may_run: bool
    task_type: str
    executor: str
    plan_id: str | None


MessageData = GuardTrippedData | RolloutMovedData | ReadinessChangedData | PlanAwaitsReviewData | RunData


class Message(Record):
    """The body of a webhook's request."""

    type: MessageType
    timestamp: datetime
    position: int
    """The log position of the event. Of two messages, the one with the higher position is the later."""
    data: MessageData


# Events


class Destination(Record):
    url: str
    secret: str


class WebhookAdded(Event):
    TYPE = "webhook_added"

    name: str
    number: int
    """Endpoints are numbered from 1. A name can be used again, but a number cannot."""
    events: tuple[MessageType, ...]


class WebhookRemoved(Event):
    TYPE = "webhook_removed"

    name: str


class DestinationStored(Event):
    """An endpoint's address and secret. They have a stream of their own, so that removing it can erase them."""

    TYPE = "webhook_destination_stored"

    private: Destination | UnsetType = UNSET


class ReadinessChanged(Event):
    """Readiness depends on the time too, so its changes are recorded for the webhooks that report them."""

    TYPE = "readiness_changed"

    ready: bool
    failed_checks: tuple[str, ...]


RegistryEvent = WebhookAdded | WebhookRemoved
WebhookEvent = RegistryEvent | DestinationStored | ReadinessChanged
