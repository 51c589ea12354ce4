"""The streams that erasing a user writes to. Neither their names nor their events hold the user's id."""

from datetime import datetime

from msgspec import to_builtins
from msgspec.structs import replace

from memind_domain.log.stream import StreamKind, keep_latest
from memind_schemas.base import Record
from memind_schemas.routing import PrivateGates, UserIds
from memind_schemas.users import ErasureEvent, PrivateBodyReplaced, UserData, UserErasureStarted


class Erasure(Record):
    """The state of one erasure of a user."""

    found: UserData
    is_finished: bool = False


def evolve(erasure: Erasure | None, event: ErasureEvent, time: datetime) -> Erasure:
    if isinstance(event, UserErasureStarted):
        return Erasure(event.found)
    assert erasure is not None
    return replace(erasure, is_finished=True)


KIND = StreamKind[Erasure, ErasureEvent]("erasure", evolve)

REPLACEMENT_KIND = StreamKind[PrivateBodyReplaced, PrivateBodyReplaced]("replacement", keep_latest)
"""Its key is the position of the event whose private body it replaces."""


def without_user(allowlist: UserIds | PrivateGates, user_id: str) -> PrivateBodyReplaced:
    others = tuple(each for each in allowlist.ids if each != user_id)
    return PrivateBodyReplaced(to_builtins(replace(allowlist, ids=others)))
