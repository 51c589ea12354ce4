"""Console sessions. They are kept in PostgreSQL, so any api process honours them, and a log-out is final."""

import hashlib
import re
import secrets
from datetime import timedelta

from memind_orchestrator.api.credentials import Credentials
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal
from memind_schemas.roles import Caller

LIFETIME = timedelta(hours=12)

_COOKIE = re.compile(r"([0-9a-f]{64})\.((?:[2-7][0-9a-f]){1,128})")
"""A secret, and who claims to be calling: printable ASCII, in hex."""

_OPEN = """
with swept as (delete from memind_orchestrator.console_sessions where expires_at < now())
insert into memind_orchestrator.console_sessions (key, expires_at) values ($1, now() + $2)
"""
_IS_OPEN = "select true from memind_orchestrator.console_sessions where key = $1 and expires_at > now()"
_CLOSE = "delete from memind_orchestrator.console_sessions where key = $1"


class Sessions:
    def __init__(self, database: Database, credentials: Credentials) -> None:
        self._database = database
        self._credentials = credentials

    async def open(self, caller: Caller) -> str:
        """The cookie of a new session."""
        cookie = f"{secrets.token_hex(32)}.{caller.token.encode().hex()}"
        _, key = await self._parse(cookie)
        async with self._database.connection() as db:
            await db.execute(_OPEN, key, LIFETIME)
        return cookie

    async def caller(self, cookie: str) -> Caller:
        caller, key = await self._parse(cookie)
        async with self._database.connection() as db:
            if await db.fetchval(_IS_OPEN, key):
                return caller
        raise _ended()

    async def close(self, cookie: str) -> None:
        _, key = await self._parse(cookie)
        async with self._database.connection() as db:
            await db.execute(_CLOSE, key)

    async def _parse(self, cookie: str) -> tuple[Caller, bytes]:
        if parts := _COOKIE.fullmatch(cookie):
            caller = Caller.from_subject_token(bytes.fromhex(parts[2]).decode())
            if digest := await self._credentials.digest(caller):
                return caller, hashlib.sha256(f"{cookie}.{digest}".encode()).digest()
        raise _ended()


def _ended() -> Refusal:
    return Refusal("unauthorized", "there is no session, or it has ended; log in")
