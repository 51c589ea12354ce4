"""Handlers for the commands that issue and revoke people's tokens."""

from memind_domain import person
from memind_domain.handlers.handler import Handler, Handlers
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_schemas.people import IssueToken, Person, RevokeToken


def issue(request: IssueToken, uow: UnitOfWork) -> Person:
    name = person.stream_of(request.name)
    return person.snapshot(uow.record(name, *person.issue(_holder(request.name, uow), request)))


def revoke(request: RevokeToken, uow: UnitOfWork) -> Person:
    name = person.stream_of(request.name)
    return person.snapshot(uow.record(name, *person.revoke(_holder(request.name, uow), request.name)))


def _holder(name: str, uow: UnitOfWork) -> person.TokenHolder | None:
    stream = uow.find_permanent(person.stream_of(name))
    return stream.state if stream else None


def _person_stream(request: IssueToken | RevokeToken) -> list[str]:
    return [person.stream_of(request.name)]


HANDLERS: Handlers = {
    IssueToken: Handler(issue, _person_stream),
    RevokeToken: Handler(revoke, _person_stream),
}
