"""Deciding who has a token."""

from memind_domain import person
from memind_domain.deciders.decider import Decider, Deciders
from memind_domain.turn import Turn
from memind_schemas.people import IssueToken, Person, RevokeToken


def issue(request: IssueToken, turn: Turn) -> Person:
    name = person.stream_of(request.name)
    return person.snapshot(turn.record(name, *person.issue(_holder(name, turn), request)))


def revoke(request: RevokeToken, turn: Turn) -> Person:
    name = person.stream_of(request.name)
    return person.snapshot(turn.record(name, *person.revoke(_holder(name, turn), request.name)))


def _holder(name: str, turn: Turn) -> person.Holder | None:
    stream = turn.find(name)
    return stream.state if stream else None


def _their_stream(request: IssueToken | RevokeToken) -> list[str]:
    return [person.stream_of(request.name)]


DECIDERS: Deciders = {IssueToken: Decider(issue, _their_stream), RevokeToken: Decider(revoke, _their_stream)}
