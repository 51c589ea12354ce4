"""Who is calling, by their bearer token."""

from aiohttp import web
from aiohttp.typedefs import Handler

from memind_domain import person
from memind_orchestrator.settings import Tokens
from memind_orchestrator.store import people
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal
from memind_schemas.roles import ROLES, Caller, Role, check_role

CALLER = web.RequestKey("caller", Caller)


class Authenticator:
    def __init__(self, tokens: Tokens, database: Database) -> None:
        # Looking up a digest takes the same time however much of the token was right.
        self._roles = {person.digest(tokens.of(role)): Caller(role) for role in ROLES}
        self._database = database

    @web.middleware
    async def identify(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """A person's token is looked up in the log every time, so a revocation needs no word to the api."""
        token = _bearer(request) or ""
        digest = person.digest(token)
        if caller := self._roles.get(digest):
            request[CALLER] = caller
        elif name := person.name_in_token(token):
            async with self._database.connection() as db:
                holder = await people.find(db, name)
            if holder and holder.name == name and holder.has_token(digest):
                request[CALLER] = Caller(holder.role, name)
        return await handler(request)

    def require_role(self, request: web.Request, required: Role) -> str:
        """The caller, as the engine's subjects name them."""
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
