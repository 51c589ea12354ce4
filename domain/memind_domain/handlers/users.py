"""Handlers for the steps of erasing a user. The engine drives them, off the writer's loop."""

from memind_domain import user_erasure
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_schemas.base import Record, Request
from memind_schemas.users import PrivateBodyReplaced, UserData, UserErasureFinished, UserErasureStarted


class StartErasure(Request):
    """Internal command: record that an erasure has begun, and what it found."""

    erasure_id: str
    found: UserData


class FinishErasure(Request):
    """Internal command: record that an erasure has left nothing."""

    erasure_id: str


class ReplacePrivateBody(Request):
    """Internal command: give the event at `position` another private body."""

    position: int
    replacement: PrivateBodyReplaced


def start(request: StartErasure, uow: UnitOfWork) -> Record:
    name = user_erasure.KIND.stream_of(request.erasure_id)
    if uow.find(name) is None:
        uow.record(name, UserErasureStarted(request.found))
    return Record()


def finish(request: FinishErasure, uow: UnitOfWork) -> Record:
    name = user_erasure.KIND.stream_of(request.erasure_id)
    if not uow.get(name).state.is_finished:
        uow.record(name, UserErasureFinished())
    return Record()


def replace_private_body(request: ReplacePrivateBody, uow: UnitOfWork) -> Record:
    uow.record(user_erasure.REPLACEMENT_KIND.stream_of(str(request.position)), request.replacement)
    return Record()


HANDLERS: Handlers = {
    StartErasure: Handler(start),
    FinishErasure: Handler(finish),
    ReplacePrivateBody: Handler(replace_private_body),
}
