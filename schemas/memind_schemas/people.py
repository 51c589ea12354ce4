"""Personal tokens, which let the log record which person acted."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Sha256
from memind_schemas.pages import Query
from memind_schemas.roles import PersonRole

Name = Annotated[str, Meta(min_length=1, max_length=64)]


class IssueToken(Request):
    """Issue a personal token. The caller generates it and sends only its SHA-256, so no message holds the token."""

    name: Name
    role: PersonRole
    token_sha256: Sha256


class RevokeToken(Request):
    """Revoke a person's token immediately. The name stays reserved for that person."""

    name: Name


class ListPeople(Query):
    """List everyone who has or had a token, sorted by name."""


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
