"""Authentication by bearer token, and the role check for each route."""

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


class Authenticator:
    """Identifies the caller of a request from its bearer token: a role's shared token, or a person's own."""

    def __init__(self, tokens: Tokens, database: Database) -> None:
        # Tokens are looked up by digest, so the lookup's timing reveals nothing about a token.
        self._roles = {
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
        if caller := self._roles.get(digest):
            request[CALLER] = caller
        elif name := person.name_in_token(token):
            async with self._database.connection() as db:
                holder = await people.find(db, name)
            if holder and holder.name == name and holder.has_token(digest):
                request[CALLER] = Caller(holder.role, name)
        return await handler(request)

    def require_role(self, request: web.Request, required: Role) -> str:
        """Refuse a caller who may not act as `required`. Return the caller as named in the engine's subjects."""
        caller: Caller | None = request.get(CALLER)
        if caller is None:
            if _bearer(request) is None:
                raise Refusal("unauthorized", "send a token in the header `Authorization: Bearer …`")
            raise Refusal("unauthorized", "the bearer token in `Authorization` is not known, or was revoked")
        check_role(caller.role, required)
        return caller.token


def _bearer(request: web.Request) -> str | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
