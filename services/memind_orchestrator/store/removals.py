"""Finds what a log has erased or revoked after a position. The queries also work on release 0.1.0's tables."""

from typing import NamedTuple

from memind_domain import user_erasure
from memind_orchestrator.store.reading import CURRENT_PRIVATE
from memind_projections.projection import Connection
from memind_schemas.base import Event
from memind_schemas.erasure import Erased
from memind_schemas.people import TokenRevoked
from memind_schemas.routing import GatesConfigured, RoutingSet
from memind_schemas.stored import decode_event
from memind_schemas.users import PrivateBodyReplaced
from memind_schemas.webhooks import WebhookRemoved

# Of an allowlist's replacements, only the latest still has its private body.
_REMOVALS = f"""
select stream, type, version, body, private from memind_orchestrator.events as removal
where position > $1 and erased_by is null and case type
    when '{TokenRevoked.TYPE}' then true
    when '{WebhookRemoved.TYPE}' then true
    when '{PrivateBodyReplaced.TYPE}' then private is not null and split_part(stream, '/', 2)::bigint <= $1
    when '{Erased.TYPE}' then split_part(stream, '/', 1) in ('run', 'plan') and exists (
        select from memind_orchestrator.events where stream = removal.stream and sequence = 1 and position <= $1
    )
end
order by position
"""
_EVENT = f"select type, version, body, {CURRENT_PRIVATE} from memind_orchestrator.events where position = $1"


class Removal(NamedTuple):
    stream: str
    event: Event


async def after(db: Connection, position: int) -> list[Removal]:
    """The later removals. Those of runs, plans and allowlists that did not exist at `position` are left out."""
    return [
        Removal(stream, decode_event(*columns)) for stream, *columns in await db.fetch(_REMOVALS, position)
    ]


async def users_left_out(db: Connection, stream: str, replacement: PrivateBodyReplaced) -> set[str]:
    """The users that an allowlist has in this log, and that another log's replacement of it lacks."""
    position = int(stream.removeprefix(user_erasure.REPLACEMENT_KIND.prefix))
    (row,) = await db.fetch(_EVENT, position)
    listing = decode_event(*row)
    assert isinstance(listing, RoutingSet | GatesConfigured) and listing.private and replacement.private
    return set(listing.private.ids) - set(replacement.private["ids"])
