"""The NATS names that outside programs rely on."""

import hashlib
import re

COMMAND_PREFIX = "memind.cmd"
PROJECTION_PREFIX = "memind.proj"
PROJECTION_STREAM = "MEMIND_PROJECTIONS"
INGEST_SUBJECT = "memind.ingest.portal"
INGEST_STREAM = "MEMIND_INGEST"

_SAFE_TOKEN = re.compile(r"[A-Za-z0-9_:-]{1,128}")


def is_safe_token(key: str) -> bool:
    return _SAFE_TOKEN.fullmatch(key) is not None


def token(key: str) -> str:
    """`key` as one subject token: a dot, wildcard or space in it would change the routing."""
    return key if is_safe_token(key) else "~" + hashlib.sha256(key.encode()).hexdigest()


def projection_subject(name: str, key: str | None = None) -> str:
    """The subject of one key's updates or, without a key, the filter for all of them."""
    return f"{PROJECTION_PREFIX}.{name}.{'*' if key is None else token(key)}"


def inbox_prefix(user: str) -> str:
    """Portal keeps the default inbox, so that a standard client needs no option."""
    return "_INBOX" if user == "service" else f"_INBOX_{user}"


def jetstream_prefix(user: str) -> str:
    """Admin's account has no JetStream of its own, and borrows Portal's under another prefix."""
    return "memind.js" if user == "admin" else "$JS.API"
