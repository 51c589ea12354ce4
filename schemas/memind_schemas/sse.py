"""The request that follows a feed over HTTP."""

from memind_schemas.base import Request
from memind_schemas.fields import Id

STREAM_PATH = "/v1/streams/{feed}"


class StreamQuery(Request):
    """Stream a feed's updates as server-sent events, starting now."""

    key: Id | None = None
    cursor: str | None = None
    """The id of the event to resume after. The `Last-Event-ID` header overrides it."""
    current: bool = False
    """If there is no cursor, send the current state of every key first."""
