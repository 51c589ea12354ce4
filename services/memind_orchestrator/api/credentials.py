"""Looks up a caller's current token, so that console sessions and streams end when it is revoked or replaced."""

from memind_domain import person
from memind_orchestrator.settings import Tokens
from memind_orchestrator.store import people
from memind_orchestrator.store.database import Database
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
