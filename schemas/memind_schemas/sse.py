"""How a projection stream is asked for over HTTP."""

from memind_schemas.base import Request
from memind_schemas.fields import Id

STREAM_PATH = "/v1/streams/{feed}"


class StreamQuery(Request):
    """A feed's updates as server-sent events, from now on."""

    key: Id | None = None
    cursor: str | None = None
    """An event's id, to resume after. The header `Last-Event-ID` takes its place."""
    current: bool = False
    """Without a cursor, give the present state of every key first."""
