"""Who is calling, by their bearer token."""

from hashlib import sha256

from aiohttp import web

from memind_orchestrator.settings import Tokens
from memind_schemas.errors import Refusal
from memind_schemas.roles import ROLES, Role, check_role


class Access:
    def __init__(self, tokens: Tokens) -> None:
        # Looking up a digest takes the same time however much of the token was right.
        self._roles = {_digest(tokens.of(role)): role for role in ROLES}

    def admit(self, request: web.Request, required: Role) -> Role:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal("unauthorized", "send a token in the header `Authorization: Bearer …`")
        role = self._roles.get(_digest(token.strip()))
        if role is None:
            raise Refusal("unauthorized", "the bearer token in `Authorization` is not known")
        check_role(role, required)
        return role


def _digest(token: str) -> bytes:
    return sha256(token.encode(errors="replace")).digest()
