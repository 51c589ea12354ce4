"""Deciding who has a token."""

from memind_domain import person
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_schemas.people import IssueToken, Person, RevokeToken


def issue(request: IssueToken, uow: UnitOfWork) -> Person:
    name = person.stream_of(request.name)
    return person.snapshot(uow.record(name, *person.issue(_holder(name, uow), request)))


def revoke(request: RevokeToken, uow: UnitOfWork) -> Person:
    name = person.stream_of(request.name)
    return person.snapshot(uow.record(name, *person.revoke(_holder(name, uow), request.name)))


def _holder(name: str, uow: UnitOfWork) -> person.TokenHolder | None:
    stream = uow.find(name)
    return stream.state if stream else None


def _their_stream(request: IssueToken | RevokeToken) -> list[str]:
    return [person.stream_of(request.name)]


HANDLERS: Handlers = {IssueToken: Handler(issue, _their_stream), RevokeToken: Handler(revoke, _their_stream)}
