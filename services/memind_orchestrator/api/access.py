"""Authentication by bearer token, and the role check for each route."""

from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from memind_domain import person
from memind_orchestrator.settings import Tokens
from memind_orchestrator.store import people
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal
from memind_schemas.roles import ROLES, Caller, Role, check_role

CALLER = web.RequestKey("caller", Caller)
TOKEN_DIGEST = web.RequestKey("token_digest", str)
"""The digest of the caller's bearer token, or of the token that opened their console session."""
RECHECK_ACCESS: web.RequestKey[Callable[[], Awaitable[object]]] = web.RequestKey("recheck_access")
"""Raises `Refusal` once the caller's token is revoked, or their console session has ended. Streams call it."""


class Authenticator:
    """Knows the valid tokens: each role's shared ones, and each person's own."""

    def __init__(self, tokens: Tokens, database: Database) -> None:
        # Tokens are looked up by digest, so the lookup's timing reveals nothing about a token.
        self._shared = {
            person.digest(token.value): Caller(role)
            for role in ROLES
            for token in tokens.held()
            if token.owner == role
        }
        self._database = database

    @web.middleware
    async def identify(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Set `request[CALLER]` if the token is valid.

        A person's token is looked up in the log on every request, so a revocation takes effect at once.
        """
        token = _bearer(request) or ""
        request[TOKEN_DIGEST] = digest = person.digest(token)
        caller = self._shared.get(digest)
        if caller is None and (name := person.name_in_token(token)):
            holder = await self._holder(name)
            caller = Caller(holder.role, name) if holder and holder.has_token(digest) else None
        if caller:
            request[CALLER] = caller
            request[RECHECK_ACCESS] = lambda: self._recheck(caller, digest)
        return await handler(request)

    async def valid_digests(self, caller: Caller) -> list[str]:
        """The digests of the caller's valid tokens for this role. A role has two during a rotation."""
        if caller.person is None:
            return [digest for digest, owner in self._shared.items() if owner == caller]
        holder = await self._holder(caller.person)
        if holder and holder.role == caller.role and holder.revoked_at is None:
            return [holder.digests[-1]]
        return []

    async def _recheck(self, caller: Caller, digest: str) -> None:
        if digest not in await self.valid_digests(caller):
            raise Refusal("unauthorized", "the token was revoked")

    async def _holder(self, name: str) -> person.TokenHolder | None:
        async with self._database.connection() as db:
            holder = await people.find(db, name)
        return holder if holder and holder.name == name else None  # names that look alike share a stream


def require_role(request: web.Request, required: Role) -> Caller:
    """Return the caller, or refuse one who may not act as `required`."""
    caller: Caller | None = request.get(CALLER)
    if caller is None:
        if _bearer(request) is None:
            raise Refusal("unauthorized", "send a token in the header `Authorization: Bearer …`")
        raise Refusal("unauthorized", "the bearer token in `Authorization` is not known, or was revoked")
    check_role(caller.role, required)
    return caller


def _bearer(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
