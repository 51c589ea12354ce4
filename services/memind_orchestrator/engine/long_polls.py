"""Holds the commands whose replies wait for a change, such as a claim when no job is queued."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from memind_domain.handlers.handler import LongPoll
from memind_domain.scheduling.deadlines import Deadlines
from memind_orchestrator.engine.backlog import QueuedCommand

CAPACITY = 20_000
MAX_BYTES = 16 * 2**20

_TIMEOUTS_PER_BATCH = 512


class _Parked(NamedTuple):
    command: QueuedCommand
    poll: LongPoll


class LongPolls:
    """The parked commands, indexed by wake-up key, identity and deadline.

    The writer decides a woken command again. If it still has to wait, it is parked with its first deadline.
    """

    def __init__(self) -> None:
        self._ids = map(str, count())
        self._parked: dict[str, _Parked] = {}
        self._by_key: defaultdict[str, dict[str, None]] = defaultdict(dict)  # ordered sets of ids
        self._by_identity: dict[object, str] = {}
        self._deadlines = Deadlines()
        self._bytes = 0

    @property
    def next_deadline(self) -> float:
        return self._deadlines.earliest

    def park(self, command: QueuedCommand, poll: LongPoll, clock: float) -> bool:
        """Returns False if the deadline has passed or there is no room. The caller then replies at once."""
        deadline = command.poll_deadline or clock + poll.wait_ms / 1000
        if deadline <= clock or len(self._parked) >= CAPACITY or self._bytes >= MAX_BYTES:
            return False
        poll_id = next(self._ids)
        self._parked[poll_id] = _Parked(command._replace(poll_deadline=deadline), poll)
        self._by_key[poll.wake_key][poll_id] = None
        if poll.identity is not None:
            self._by_identity[poll.identity] = poll_id
        self._bytes += command.size
        self._deadlines.set(poll_id, deadline)
        return True

    def wake(self, keys: Iterable[str], clock: float) -> list[QueuedCommand]:
        """Remove and return the commands that wait on one of `keys`, or whose deadline has passed."""
        if not self._parked:
            return []
        woken = [poll_id for key in keys if key in self._by_key for poll_id in self._by_key[key]]
        timed_out = self._deadlines.due_by(clock, _TIMEOUTS_PER_BATCH)
        return [self._remove(poll_id) for poll_id in dict.fromkeys(woken + timed_out)]

    def wake_all(self) -> list[QueuedCommand]:
        return [self._remove(poll_id) for poll_id in list(self._parked)]

    def remove_by_identity(self, identity: object) -> QueuedCommand | None:
        """Remove and return the parked command that a newer one with the same identity supersedes, if any."""
        poll_id = self._by_identity.get(identity)
        return None if poll_id is None else self._remove(poll_id)

    def _remove(self, poll_id: str) -> QueuedCommand:
        command, poll = self._parked.pop(poll_id)
        del self._by_key[poll.wake_key][poll_id]
        if not self._by_key[poll.wake_key]:
            del self._by_key[poll.wake_key]
        self._by_identity.pop(poll.identity, None)
        self._bytes -= command.size
        self._deadlines.set(poll_id, None)
        return command
