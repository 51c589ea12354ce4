"""Looks up a caller's current token, so that console sessions and streams end when it is revoked or replaced."""

from collections.abc import Awaitable, Callable

from memind_domain import person
from memind_orchestrator.settings import Tokens
from memind_orchestrator.store import people
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal
from memind_schemas.roles import ROLES, Caller


class Credentials:
    def __init__(self, tokens: Tokens, database: Database) -> None:
        self._shared = {Caller(role): person.digest(tokens.of(role)) for role in ROLES}
        self._database = database

    async def digest(self, caller: Caller) -> str | None:
        """The digest of the caller's current token, or None if they have none for this role."""
        if caller.person is None:
            return self._shared.get(caller)
        async with self._database.connection() as db:
            holder = await people.find(db, caller.person)
        if holder and Caller(holder.role, holder.name) == caller and holder.revoked_at is None:
            return holder.digests[-1]
        return None

    async def revocation_check(self, caller: Caller) -> Callable[[], Awaitable[None]]:
        """Return a function that raises `Refusal` once the caller's present token is revoked or replaced."""
        token_digest = await self.digest(caller)

        async def check() -> None:
            if token_digest is None or await self.digest(caller) != token_digest:
                raise Refusal("unauthorized", "the token was revoked")

        return check
