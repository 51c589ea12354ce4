"""One bounded attempt at a NATS connection.

The library's own reconnection is off. It would hold messages through an outage and send them after
their callers had given up, and it never reports a wrong password.
"""

import asyncio
from collections.abc import Awaitable, Callable

import nats.errors
from nats.aio.client import Client as Nats

from memind_schemas.errors import Refusal
from memind_schemas.subjects import inbox_prefix

OUTAGES = (nats.errors.Error, OSError)
"""What a call on a connection raises when the broker is gone or silent. `TimeoutError` is an `OSError`."""


async def connect(
    url: str,
    user: str | None,
    token: str | None,
    *,
    closed: asyncio.Event | None = None,
    on_error: Callable[[Exception], Awaitable[None]] | None = None,
) -> Nats:
    """Connect to one of the comma-separated servers in `url`. `closed` is set when the connection ends."""

    async def on_close() -> None:
        if closed:
            closed.set()

    connection = Nats()
    try:
        await connection.connect(
            [server.strip() for server in url.split(",")],
            user=user,
            password=token,
            inbox_prefix=inbox_prefix(user or "anonymous"),
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            ping_interval=5,
            error_cb=on_error or _ignore,
            closed_cb=on_close,
        )
    except OUTAGES as error:
        await connection.close()
        if "authorization violation" in str(error).lower():
            raise Refusal("unauthorized", f"NATS refused the token of the user {user}") from None
        raise unavailable(error) from None
    return connection


async def close(connection: Nats) -> None:
    """Send what is buffered and hang up, even if the broker is frozen."""
    try:
        await asyncio.wait_for(connection.close(), 2)
    except OUTAGES:
        return


def unavailable(error: Exception) -> Refusal:
    return Refusal("unavailable", f"NATS: {str(error).removeprefix('nats: ') or 'no answer in time'}")


async def _ignore(error: Exception) -> None:
    pass
