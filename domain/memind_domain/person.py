"""A person's state and rules. Each has a name that cannot be mistaken for another, and at most one live token."""

import hashlib
import re
from datetime import datetime
from typing import get_args

from msgspec.structs import replace

from memind_domain.log.stream import Stream, StreamKind, StreamName
from memind_schemas.base import Record
from memind_schemas.errors import Refusal
from memind_schemas.people import IssueToken, Person, PersonEvent, TokenHash, TokenIssued, TokenRevoked
from memind_schemas.roles import PersonRole, Role

_NAME = re.compile(r"[a-z][a-z0-9._@+-]{0,63}")
_TOKEN = re.compile(rf"person_({_NAME.pattern})_[0-9a-f]{{64}}")
_LOOKALIKES = str.maketrans("01", "ol", "._@+-")
_RESERVED_NAMES = {
    *get_args(Role),
    "engine",
    "internal",
    "streams",
    "portal",
    "orchestrator",
    "native",
    "system",
}


class TokenHolder(Record):
    """The state of a person who has, or has had, a token."""

    name: str
    role: PersonRole
    issued_at: datetime
    digests: tuple[str, ...]
    """The digests of all their tokens, oldest first. Empty in a fold without private bodies."""
    revoked_at: datetime | None = None

    def has_token(self, digest: str) -> bool:
        return self.revoked_at is None and self.digests[-1:] == (digest,)


def token(name: str, secret: bytes) -> str:
    """Build a token. It contains its holder's name, so the api checks it with one query and needs no cache."""
    return f"person_{name}_{secret.hex()}"


def name_in_token(token: str) -> str | None:
    found = _TOKEN.fullmatch(token)
    return found[1] if found else None


def digest(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def stream_of(name: str) -> StreamName[TokenHolder, PersonEvent]:
    """Names that look alike share a stream, so only the first of them can be taken."""
    return KIND.stream_of(_skeleton(name))


def _skeleton(name: str) -> str:
    """Reduce a name to a form that its lookalikes share."""
    return re.sub("[^a-z0-9]", "", name.translate(_LOOKALIKES)).replace("rn", "m")


def issue(holder: TokenHolder | None, request: IssueToken) -> list[PersonEvent]:
    name = request.name
    if not _NAME.fullmatch(name):
        raise Refusal("invalid_request", "name: use a-z, digits and . _ @ + -, and begin with a letter")
    if {_skeleton(name), _skeleton(name.replace("1", "i"))} & set(map(_skeleton, _RESERVED_NAMES)):
        raise Refusal(
            "invalid_request", f'name: "{name}" would pass for a role or a service; use a person\'s'
        )
    if holder is not None:
        if holder.name != name:
            raise Refusal(
                "idempotency_conflict", f'name: "{name}" would pass for "{holder.name}"; use another'
            )
        if holder.has_token(request.token_sha256) and holder.role == request.role:
            return []
        if holder.revoked_at is None:
            raise Refusal("idempotency_conflict", f'name: "{name}" has a token; revoke it first')
        if request.token_sha256 in holder.digests:
            raise Refusal("idempotency_conflict", "tokenSha256: this token was revoked; make a new one")
    return [TokenIssued(name, request.role, TokenHash(request.token_sha256))]


def revoke(holder: TokenHolder | None, name: str) -> list[PersonEvent]:
    if holder is None or holder.name != name:
        raise Refusal("not_found", "name: nobody of this name has had a token")
    return [] if holder.revoked_at else [TokenRevoked(name)]


def evolve(holder: TokenHolder | None, event: PersonEvent, time: datetime) -> TokenHolder:
    if isinstance(event, TokenIssued):
        new = (event.private.sha256,) if isinstance(event.private, TokenHash) else ()
        return TokenHolder(event.name, event.role, time, (*(holder.digests if holder else ()), *new))
    assert holder is not None
    return replace(holder, revoked_at=time)


KIND = StreamKind[TokenHolder, PersonEvent]("person", evolve)


def snapshot(stream: Stream[TokenHolder]) -> Person:
    holder = stream.state
    active = holder.revoked_at is None
    return Person(holder.name, holder.role, active, holder.issued_at, holder.revoked_at, stream.position)
