"""People: each has a token of their own, so that the log proves who acted."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Sha256
from memind_schemas.pages import Query
from memind_schemas.roles import PersonRole

Name = Annotated[str, Meta(min_length=1, max_length=64)]


class IssueToken(Request):
    """Give a person a token. The caller makes it and sends only its SHA-256, so it is in no message."""

    name: Name
    role: PersonRole
    token_sha256: Sha256


class RevokeToken(Request):
    """End a person's token, at once. The name stays theirs."""

    name: Name


class ListPeople(Query):
    """Everyone who has or had a token, by name."""


class Person(Record):
    name: str
    role: PersonRole
    active: bool
    issued_at: datetime
    revoked_at: datetime | None
    position: int


class People(Record):
    people: list[Person]


class TokenHash(Record):
    sha256: str


class TokenIssued(Event):
    TYPE = "token_issued"

    name: str
    role: PersonRole
    private: TokenHash | UnsetType = UNSET


class TokenRevoked(Event):
    TYPE = "token_revoked"

    name: str


PersonEvent = TokenIssued | TokenRevoked
