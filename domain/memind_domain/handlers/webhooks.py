"""Handlers for the commands that add and remove webhook endpoints, and that record readiness for them."""

from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.webhooks import readiness, registry
from memind_schemas.erasure import Erased
from memind_schemas.webhooks import (
    AddWebhook,
    Destination,
    DestinationStored,
    RecordReadiness,
    RemoveWebhook,
    WebhookRemoved,
    WebhookReply,
)


def add(request: AddWebhook, uow: UnitOfWork) -> WebhookReply:
    state = registry.state_of(uow.find_permanent(registry.STREAM))
    if endpoint := state.find(request.name):
        registry.check_repeat(endpoint, uow.get(registry.destination_stream(endpoint.number)).state, request)
    else:
        added = registry.add(state, request)
        uow.record(registry.STREAM, added)
        stored = DestinationStored(Destination(request.url, request.secret))
        uow.create(registry.destination_stream(added.number), stored)
    return _reply(uow)


def remove(request: RemoveWebhook, uow: UnitOfWork) -> WebhookReply:
    if endpoint := registry.state_of(uow.find_permanent(registry.STREAM)).find(request.name):
        uow.record(registry.STREAM, WebhookRemoved(endpoint.name))
        uow.erase(registry.destination_stream(endpoint.number), Erased("deleted", {}))
    return _reply(uow)


def record_readiness(request: RecordReadiness, uow: UnitOfWork) -> WebhookReply:
    stream = uow.find_permanent(readiness.STREAM)
    for event in readiness.record(stream.state if stream else None, request.failed_checks):
        uow.record(readiness.STREAM, event)
    return _reply(uow)


def _reply(uow: UnitOfWork) -> WebhookReply:
    return WebhookReply(bool(uow.events), uow.position)


HANDLERS: Handlers = {
    AddWebhook: Handler(add, lambda request: [registry.STREAM]),
    RemoveWebhook: Handler(remove, lambda request: [registry.STREAM]),
    RecordReadiness: Handler(record_readiness, lambda request: [readiness.STREAM]),
}
