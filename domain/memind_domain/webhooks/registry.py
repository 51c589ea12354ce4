"""The registry of webhook endpoints: its state and its rules."""

import base64
import re
from datetime import datetime
from urllib.parse import urlsplit

from memind_domain.log.stream import Stream, StreamKind, StreamName, keep_latest
from memind_schemas.base import Record
from memind_schemas.errors import Refusal
from memind_schemas.webhooks import (
    MESSAGE_TYPES,
    AddWebhook,
    Destination,
    DestinationStored,
    MessageType,
    RegistryEvent,
    WebhookAdded,
)

MAX_ENDPOINTS = 20

_SECRET_PREFIX = "whsec_"
_SECRET_SIZES = range(24, 65)
_URL = re.compile(r"https?://[!-~]+")


class Endpoint(Record):
    name: str
    number: int
    events: tuple[MessageType, ...]
    added_at: datetime


class Registry(Record):
    endpoints: tuple[Endpoint, ...] = ()
    last_number: int = 0

    def find(self, name: str) -> Endpoint | None:
        return next((each for each in self.endpoints if each.name == name), None)


def evolve(registry: Registry | None, event: RegistryEvent, time: datetime) -> Registry:
    registry = registry or Registry()
    if isinstance(event, WebhookAdded):
        added = Endpoint(event.name, event.number, event.events, time)
        return Registry((*registry.endpoints, added), event.number)
    others = tuple(each for each in registry.endpoints if each.name != event.name)
    return Registry(others, registry.last_number)


KIND = StreamKind[Registry, RegistryEvent]("webhooks", evolve)
STREAM = KIND.stream_of("current")

DESTINATION_KIND = StreamKind[DestinationStored, DestinationStored]("destination", keep_latest)


def destination_stream(number: int) -> StreamName[DestinationStored, DestinationStored]:
    return DESTINATION_KIND.stream_of(str(number))


def state_of(stream: Stream[Registry] | None) -> Registry:
    return stream.state if stream else Registry()


def secret(random_bytes: bytes) -> str:
    return _SECRET_PREFIX + base64.b64encode(random_bytes).decode()


def add(registry: Registry, request: AddWebhook) -> WebhookAdded:
    """Add an endpoint whose name is not taken. No error quotes the address or the secret."""
    if not request.name[0].isalnum():
        raise Refusal("invalid_request", "name: begin it with a letter or a digit")
    if not _is_address(request.url):
        raise Refusal(
            "invalid_request",
            "url: send an http:// or https:// address with a host, in ASCII and without spaces",
        )
    if not _is_secret(request.secret):
        raise Refusal("invalid_request", "secret: send whsec_ and then 24 to 64 random bytes in base64")
    if len(registry.endpoints) >= MAX_ENDPOINTS:
        raise Refusal("invalid_request", f"there are already {MAX_ENDPOINTS} webhooks; remove one first")
    return WebhookAdded(request.name, registry.last_number + 1, _events(request))


def check_repeat(endpoint: Endpoint, stored: DestinationStored, request: AddWebhook) -> None:
    """A name that is taken may be added again only with the same request."""
    if (endpoint.events, stored.private) != (_events(request), Destination(request.url, request.secret)):
        raise Refusal(
            "idempotency_conflict", f'name: the webhook "{endpoint.name}" exists; remove it, or use another'
        )


def _events(request: AddWebhook) -> tuple[MessageType, ...]:
    return tuple(each for each in MESSAGE_TYPES if each in request.events)


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(_URL.fullmatch(url) and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def _is_secret(text: str) -> bool:
    try:
        key = base64.b64decode(text.removeprefix(_SECRET_PREFIX))
    except ValueError:
        return False
    return len(key) in _SECRET_SIZES and secret(key) == text
