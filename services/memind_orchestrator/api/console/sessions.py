"""Console sessions. They are stored in PostgreSQL, so every api process accepts them and sees a log-out."""

import hashlib
import re
import secrets
from datetime import timedelta

from memind_orchestrator.api.access import Authenticator
from memind_orchestrator.store import console_sessions
from memind_orchestrator.store.database import Database
from memind_schemas.errors import Refusal
from memind_schemas.roles import Caller

LIFETIME = timedelta(hours=12)

_COOKIE = re.compile(r"([0-9a-f]{64})\.((?:[2-7][0-9a-f]){1,128})")
"""A random secret, a dot, and the caller's name (printable ASCII) in hex."""


class Sessions:
    """Opens, checks and closes sessions.

    A session is stored under a hash of its cookie and the token that opened it, so it ends with that token.
    """

    def __init__(self, database: Database, authenticator: Authenticator) -> None:
        self._database = database
        self._authenticator = authenticator

    async def open(self, caller: Caller, token_digest: str) -> str:
        """Start a session and return its cookie."""
        cookie = f"{secrets.token_hex(32)}.{caller.subject_token.encode().hex()}"
        async with self._database.connection() as db:
            await console_sessions.add(db, _key(cookie, token_digest), LIFETIME)
        return cookie

    async def close(self, cookie: str) -> None:
        _, digest = await self.find(cookie)
        async with self._database.connection() as db:
            await console_sessions.remove(db, _key(cookie, digest))

    async def find(self, cookie: str) -> tuple[Caller, str]:
        """Return the caller of an open session, and the digest of the token that opened it."""
        if parts := _COOKIE.fullmatch(cookie):
            caller = Caller.from_subject_token(bytes.fromhex(parts[2]).decode())
            for digest in await self._authenticator.valid_digests(caller):
                async with self._database.connection() as db:
                    if await console_sessions.is_open(db, _key(cookie, digest)):
                        return caller, digest
        raise Refusal("unauthorized", "there is no session, or it has ended; log in")


def _key(cookie: str, token_digest: str) -> bytes:
    return hashlib.sha256(f"{cookie}.{token_digest}".encode()).digest()
