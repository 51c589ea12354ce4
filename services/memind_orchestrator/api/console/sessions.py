"""Console sessions. They are stored in PostgreSQL, so every api process accepts them and sees a log-out."""

import hashlib
import re
import secrets
from datetime import timedelta

from memind_orchestrator.api.credentials import Credentials
from memind_orchestrator.store import console_sessions
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal
from memind_schemas.roles import Caller

LIFETIME = timedelta(hours=12)

_COOKIE = re.compile(r"([0-9a-f]{64})\.((?:[2-7][0-9a-f]){1,128})")
"""A random secret, a dot, and the caller's name (printable ASCII) in hex."""


class Sessions:
    """Opens, checks and closes sessions.

    A session is stored under a hash of its cookie and the caller's current token, so revoking the token ends it.
    """

    def __init__(self, database: Database, credentials: Credentials) -> None:
        self._database = database
        self._credentials = credentials

    async def open(self, caller: Caller) -> str:
        """Start a session and return its cookie."""
        cookie = f"{secrets.token_hex(32)}.{caller.token.encode().hex()}"
        _, key = await self._parse(cookie)
        async with self._database.connection() as db:
            await console_sessions.add(db, key, LIFETIME)
        return cookie

    async def caller(self, cookie: str) -> Caller:
        caller, key = await self._parse(cookie)
        async with self._database.connection() as db:
            if await console_sessions.is_open(db, key):
                return caller
        raise _no_session()

    async def close(self, cookie: str) -> None:
        _, key = await self._parse(cookie)
        async with self._database.connection() as db:
            await console_sessions.remove(db, key)

    async def _parse(self, cookie: str) -> tuple[Caller, bytes]:
        """Return the caller that the cookie names, and the session's key in the store."""
        if parts := _COOKIE.fullmatch(cookie):
            caller = Caller.from_subject_token(bytes.fromhex(parts[2]).decode())
            if digest := await self._credentials.digest(caller):
                return caller, hashlib.sha256(f"{cookie}.{digest}".encode()).digest()
        raise _no_session()


def _no_session() -> Refusal:
    return Refusal("unauthorized", "there is no session, or it has ended; log in")
