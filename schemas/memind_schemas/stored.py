"""Every event type that the log can hold, and how to decode one from its stored bodies."""

from datetime import datetime
from functools import cache
from typing import Any, Generic, TypeVar, get_args, get_type_hints

from msgspec.structs import replace

from memind_schemas.base import Event, Record
from memind_schemas.canary import CanaryEvent
from memind_schemas.codec import decoder
from memind_schemas.erasure import Erased
from memind_schemas.jobs import JobEvent
from memind_schemas.people import PersonEvent
from memind_schemas.plan.catalogue import CatalogueUpdated
from memind_schemas.plan.events import PlanEvent, PlanFrozen
from memind_schemas.plan.execution import ExecutionEvent
from memind_schemas.portal import EvidenceEvent
from memind_schemas.results import ResultEvent
from memind_schemas.rollout import RolloutEvent
from memind_schemas.routing import GatesConfigured, RoutingEvent, RoutingSet
from memind_schemas.runs import RunAdmitted, RunEvent
from memind_schemas.users import ErasureEvent, PrivateBodyReplaced
from memind_schemas.webhooks import WebhookEvent
from memind_schemas.workers import HoldEvent

T = TypeVar("T")

StoredEvent = (
    RunEvent
    | RunAdmitted
    | JobEvent
    | ResultEvent
    | HoldEvent
    | RoutingEvent
    | RolloutEvent
    | EvidenceEvent
    | CanaryEvent
    | PersonEvent
    | PlanEvent
    | CatalogueUpdated
    | ExecutionEvent
    | WebhookEvent
    | ErasureEvent
    | PrivateBodyReplaced
    | Erased
)

EVENT_TYPES: dict[tuple[str, int], type[Event]] = {
    (kind.TYPE, kind.VERSION): kind for kind in get_args(StoredEvent)
}

SUPERSEDING_TYPES = (RoutingSet.TYPE, GatesConfigured.TYPE, PlanFrozen.TYPE)
"""The private body of such an event replaces that of the one before, so a fold reads only the latest."""


class RecordedEvent(Record):
    """An event with its position in the log and in its stream."""

    position: int
    stream: str
    sequence: int
    time: datetime
    event: Event


class SaltedBody(Record, Generic[T]):
    """A private body. The salt stops anyone from checking a guessed value against the digest in the hash chain."""

    salt: str
    value: T


def decode_event(type_name: str, version: int, body: bytes, private: bytes | None = None) -> Event:
    event: Event = _public_decoder(type_name, version)(body)
    if private is None:
        return event
    return replace(event, private=_private_decoder(type_name, version)(private).value)


@cache
def _public_decoder(type_name: str, version: int) -> Any:
    if (type_name, version) not in EVENT_TYPES:
        raise LookupError(f"the log holds {type_name} v{version}, which needs a newer release")
    return decoder(EVENT_TYPES[type_name, version]).decode


@cache
def _private_decoder(type_name: str, version: int) -> Any:
    value = get_type_hints(EVENT_TYPES[type_name, version])["private"]
    return decoder(SaltedBody[value]).decode  # type: ignore[valid-type]
