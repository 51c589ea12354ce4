"""Looks up a caller's valid tokens, so that a console session or a stream ends with the token that opened it."""

from collections.abc import Awaitable, Callable

from memind_domain import person
from memind_orchestrator.settings import Tokens
from memind_orchestrator.store import people
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal
from memind_schemas.roles import ROLES, Caller


class Credentials:
    def __init__(self, tokens: Tokens, database: Database) -> None:
        self._shared = {
            Caller(role): [person.digest(token.value) for token in tokens.held() if token.owner == role]
            for role in ROLES
        }
        self._database = database

    async def digests(self, caller: Caller) -> list[str]:
        """The digests of the caller's valid tokens for this role. A role has two during a rotation."""
        if caller.person is None:
            return self._shared.get(caller, [])
        async with self._database.connection() as db:
            holder = await people.find(db, caller.person)
        if holder and Caller(holder.role, holder.name) == caller and holder.revoked_at is None:
            return [holder.digests[-1]]
        return []

    def revocation_check(self, caller: Caller, token_digest: str) -> Callable[[], Awaitable[None]]:
        """Return a function that raises `Refusal` once this token of the caller's is revoked or replaced."""

        async def check() -> None:
            if token_digest not in await self.digests(caller):
                raise Refusal("unauthorized", "the token was revoked")

        return check
