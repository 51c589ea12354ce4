"""Client methods for the feed of public events."""

from collections.abc import AsyncIterator, Iterable

from memind_orchestrator.client.base import BaseClient
from memind_schemas import reads
from memind_schemas.event_feed import WAIT_SECONDS, FeedPage, ListEvents
from memind_schemas.pages import MAX_PAGE_SIZE


class EventCalls(BaseClient):
    async def events(
        self,
        after: str | None = None,
        *,
        kinds: Iterable[str] = (),
        types: Iterable[str] = (),
        follow: bool = False,
    ) -> AsyncIterator[FeedPage]:
        """Yield pages of public events, from the start of the log or after a page's cursor. A page may be empty.

        It ends at the head of the log, unless it is told to `follow`.
        """
        filters = ",".join(kinds) or None, ",".join(types) or None
        while True:
            query = ListEvents(after, *filters, MAX_PAGE_SIZE, wait=follow)
            page = await self.read(reads.LIST_EVENTS, query, wait_seconds=WAIT_SECONDS)
            yield page
            if not (page.more or follow):
                return
            after = page.cursor
