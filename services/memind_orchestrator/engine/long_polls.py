"""Commands whose replies are held back: claims with nothing to lease, and waits for a run's end."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from memind_domain.handlers.handler import LongPoll
from memind_domain.scheduling.deadlines import Deadlines
from memind_orchestrator.engine.backlog import QueuedCommand

CAPACITY = 20_000
MAX_BYTES = 16 * 2**20


class _Seat(NamedTuple):
    pending: QueuedCommand
    unless: LongPoll


class LongPolls:
    def __init__(self) -> None:
        self._tickets = map(str, count())
        self._seats: dict[str, _Seat] = {}
        self._by_topic: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._by_identity: dict[object, str] = {}
        self._bytes = 0
        self._deadlines = Deadlines()

    @property
    def earliest(self) -> float:
        return self._deadlines.earliest

    def seat(self, pending: QueuedCommand, unless: LongPoll, clock: float) -> bool:
        """False if its time is up or the room is full. It is then answered as things stand."""
        until = pending.waits_until or clock + unless.wait_ms / 1000
        if until <= clock or len(self._seats) >= CAPACITY or self._bytes >= MAX_BYTES:
            return False
        ticket = next(self._tickets)
        self._seats[ticket] = _Seat(pending._replace(waits_until=until), unless)
        self._by_topic[unless.wake_key][ticket] = None
        if unless.identity is not None:
            self._by_identity[unless.identity] = ticket
        self._bytes += pending.size
        self._deadlines.set(ticket, until)
        return True

    def displace(self, identity: object) -> QueuedCommand | None:
        ticket = self._by_identity.get(identity)
        return None if ticket is None else self._unseat(ticket)

    def call(self, topics: Iterable[str], clock: float) -> list[QueuedCommand]:
        """Those to decide again, because their topic changed or their time is up."""
        if not self._seats:
            return []
        tickets = [ticket for topic in topics if topic in self._by_topic for ticket in self._by_topic[topic]]
        return [
            self._unseat(ticket) for ticket in dict.fromkeys(tickets + self._deadlines.due_by(clock, 512))
        ]

    def empty(self) -> list[QueuedCommand]:
        return [self._unseat(ticket) for ticket in list(self._seats)]

    def _unseat(self, ticket: str) -> QueuedCommand:
        pending, unless = self._seats.pop(ticket)
        del self._by_topic[unless.wake_key][ticket]
        if not self._by_topic[unless.wake_key]:
            del self._by_topic[unless.wake_key]
        self._by_identity.pop(unless.identity, None)
        self._bytes -= pending.size
        self._deadlines.set(ticket, None)
        return pending
