"""The hash chain that makes any change to a past event detectable."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256

GENESIS = bytes(32)

EPOCH = datetime.fromtimestamp(0, UTC)
MILLISECOND = timedelta(milliseconds=1)


def epoch_ms(time: datetime) -> int:
    return (time - EPOCH) // MILLISECOND


def from_epoch_ms(ms: int) -> datetime:
    return EPOCH + ms * MILLISECOND


def digest(body: bytes | None) -> bytes:
    """Return a body's SHA-256, or no bytes for an absent body."""
    return b"" if body is None else sha256(body).digest()


def row_hash(
    previous: bytes,
    position: int,
    stream: str,
    sequence: int,
    type_name: str,
    version: int,
    time_ms: int,
    actor: str,
    body_digest: bytes,
    private_digest: bytes,
) -> bytes:
    """Return a row's hash. It covers the bodies' digests, so it can be verified without the private bodies."""
    # No column may hold a line feed, so two different rows never give the same text.
    columns = f"{position}\n{stream}\n{sequence}\n{type_name}\n{version}\n{time_ms}\n{actor}\n"
    return sha256(previous + columns.encode() + body_digest + private_digest).digest()
