"""The NATS subjects and stream names that outside programs rely on."""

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
    """Encode `key` as one subject token. An unsafe key is hashed, as a dot, wildcard or space would change routing."""
    return key if is_safe_token(key) else "~" + hashlib.sha256(key.encode()).hexdigest()


def projection_subject(name: str, key: str | None = None) -> str:
    """The subject of one key's updates or, without a key, the filter for all of them."""
    return f"{PROJECTION_PREFIX}.{name}.{'*' if key is None else token(key)}"


def inbox_prefix(user: str) -> str:
    """The prefix of a user's reply subjects. Portal has the default, so a standard NATS client needs no option."""
    return "_INBOX" if user == "service" else f"_INBOX_{user}"


def jetstream_prefix(user: str) -> str:
    """The JetStream API prefix. The admin account has no JetStream, and imports Portal's under another prefix."""
    return "memind.js" if user == "admin" else "$JS.API"
