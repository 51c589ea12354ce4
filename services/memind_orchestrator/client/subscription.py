"""Follows a projection stream from a cursor, without gaps or repeats."""

import asyncio
import re
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Generic, NamedTuple, Self

from nats.aio.msg import Msg
from nats.js.api import AckPolicy, ConsumerConfig, ConsumerInfo, DeliverPolicy, StreamInfo
from nats.js.errors import BadRequestError

from memind_orchestrator.broker.connection import OUTAGES, outages_as_refusals
from memind_orchestrator.broker.stream_info import identity
from memind_orchestrator.client.nats import NatsTransport
from memind_orchestrator.client.retry import retry_transient
from memind_schemas.codec import decoder
from memind_schemas.errors import Refusal
from memind_schemas.feeds import Feed, StateT, Update
from memind_schemas.subjects import PROJECTION_STREAM, projection_subject

_MAX_TRACKED_KEYS = 100_000
"""Repeats are dropped for this many of the most recently seen keys."""

_FETCH_SECONDS = 2.0
_PAUSE_SECONDS = 0.25

_NO_PEERS = 10005
"""JetStream's error code while too few servers of a cluster are up. It is an outage, not a refusal."""


class CursorExpired(Exception):
    """Updates after the cursor are gone. Subscribe again with `from_current=True`."""


class _Cursor(NamedTuple):
    stream_id: str
    sequence: int
    floor: int
    """Updates at or before this log position are skipped, because the listed current state includes them."""

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (parts := re.fullmatch(r"(\w*)\.([0-9]{1,18})\.([0-9]{1,18})", text.strip())):
            raise Refusal("invalid_request", "cursor: not one that a subscription gave")
        return cls(parts[1], int(parts[2]), int(parts[3]))


CurrentStatePages = Callable[[], AsyncIterator[tuple[int, list[Update[StateT]]]]]
"""Yields pages of the current state, each with the log position that it reflects."""


class Subscription(Generic[StateT]):
    """An async iterator over a feed's updates. It reconnects after an outage without losing any.

    Its starting point is fixed when it is entered, or else at the first read.
    """

    def __init__(
        self,
        nats: NatsTransport,
        feed: Feed[StateT],
        key: str | None,
        cursor: str | None,
        current: CurrentStatePages[StateT] | None,
        timeout: float,
    ) -> None:
        self._nats = nats
        self._subject = projection_subject(feed.name, key)
        self._decode = decoder(Update[feed.state]).decode  # type: ignore[name-defined]
        self._resume_from = _Cursor.parse(cursor) if cursor else None
        self._current = None if cursor else current
        self._timeout = timeout
        self._started = False
        self._revisions: OrderedDict[str, int] = OrderedDict()
        self._updates = self._read()

    @property
    def cursor(self) -> str | None:
        """A cursor that resumes after the last update returned. None until the current state has been listed."""
        return None if self._current or not self._started else ".".join(map(str, self._cursor))

    async def __aenter__(self) -> Self:
        stream = await retry_transient(self._stream_info, self._timeout)
        self._cursor = self._resume_from or _Cursor(identity(stream), stream.state.last_seq, 0)
        self._check_cursor(stream)
        self._started = True
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._updates.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Update[StateT]:
        try:
            return await anext(self._updates)
        except BaseException:
            self._updates = self._read()  # so that a caller's timeout does not end the subscription
            raise

    async def _read(self) -> AsyncGenerator[Update[StateT]]:
        if not self._started:
            await self.__aenter__()
        if self._current:
            async for position, updates in self._current():
                self._cursor = self._cursor._replace(floor=self._cursor.floor or position)
                for update in filter(self._is_new_revision, updates):
                    yield update
            self._current = None
        while True:
            try:
                async with aclosing(self._consume()) as consumed:
                    async for update in consumed:
                        yield update
            except (*OUTAGES, Refusal) as error:
                if isinstance(error, Refusal) and error.code != "unavailable":
                    raise
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _consume(self) -> AsyncGenerator[Update[StateT]]:
        """Read from one JetStream consumer. Return if a delivery is lost, so that the caller restarts at the cursor."""
        jetstream = await self._nats.jetstream(_FETCH_SECONDS)
        stream = self._check_cursor(await jetstream.stream_info(PROJECTION_STREAM))
        config = ConsumerConfig(
            filter_subject=self._subject,
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self._cursor.sequence + 1,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=30,
            mem_storage=True,
            num_replicas=1,
        )
        try:
            name = (await jetstream.add_consumer(PROJECTION_STREAM, config)).name
        except BadRequestError as error:
            if error.err_code == _NO_PEERS:
                raise
            raise Refusal("overloaded", f"JetStream refused the subscription: {error.description}") from None
        delivered = 0
        try:
            async with await self._nats.pull_consumer(PROJECTION_STREAM, name) as consumer:
                while True:
                    if not (messages := await consumer.fetch(_FETCH_SECONDS)):
                        if not _is_drained(await jetstream.consumer_info(PROJECTION_STREAM, name), delivered):
                            return
                        # No earlier message matches our subject. Move the cursor past them, so they can age out.
                        self._cursor = self._cursor._replace(
                            sequence=max(self._cursor.sequence, stream.state.last_seq)
                        )
                    stream = self._check_cursor(await jetstream.stream_info(PROJECTION_STREAM))
                    for message in messages:
                        if message.metadata.sequence.consumer != (delivered := delivered + 1):
                            return
                        if update := self._accept(message):
                            yield update
        finally:
            with suppress(*OUTAGES):
                await jetstream.delete_consumer(PROJECTION_STREAM, name)

    def _accept(self, message: Msg) -> Update[StateT] | None:
        stream_id, _, floor = self._cursor
        self._cursor = _Cursor(stream_id, message.metadata.sequence.stream, floor)
        update: Update[StateT] = self._decode(message.data)
        return update if (not floor or update.position > floor) and self._is_new_revision(update) else None

    async def _stream_info(self, seconds: float) -> StreamInfo:
        with outages_as_refusals():
            jetstream = await self._nats.jetstream(min(seconds, _FETCH_SECONDS))
            return await jetstream.stream_info(PROJECTION_STREAM)

    def _check_cursor(self, stream: StreamInfo) -> StreamInfo:
        if identity(stream) != self._cursor.stream_id:
            raise CursorExpired("the projection stream was made anew")
        if stream.state.first_seq > self._cursor.sequence + 1:
            raise CursorExpired("the updates after the cursor have aged out of the projection stream")
        return stream

    def _is_new_revision(self, update: Update[StateT]) -> bool:
        if update.revision <= self._revisions.get(update.key, -1):
            return False
        self._revisions[update.key] = update.revision
        self._revisions.move_to_end(update.key)
        if len(self._revisions) > _MAX_TRACKED_KEYS:
            self._revisions.popitem(last=False)
        return True


def _is_drained(state: ConsumerInfo, delivered: int) -> bool:
    """Whether every message has arrived.

    An empty fetch does not prove it: the consumer may have been deleted, or its deliveries lost.
    """
    return (
        state.num_pending == 0 and state.delivered is not None and state.delivered.consumer_seq == delivered
    )
