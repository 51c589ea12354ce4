"""Holds the commands whose replies wait for a change, such as a claim when no job is queued."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, count
from typing import NamedTuple

from memind_domain.handlers.handler import JobFilter, LongPoll
from memind_domain.scheduling.deadlines import Deadlines
from memind_orchestrator.engine.backlog import QueuedCommand
from memind_schemas.workspaces import wildcard_text

CAPACITY = 20_000
MAX_BYTES = 16 * 2**20
MAX_INDEXED_WORKSPACES = 250_000

_TIMEOUTS_PER_BATCH = 512


class _Parked(NamedTuple):
    command: QueuedCommand
    poll: LongPoll


@dataclass(eq=False, slots=True)
class _ClaimGroup:
    """The parked claims that have the same filter."""

    executors: frozenset[str]
    poll_ids: dict[str, None] = field(default_factory=dict)


class _Claims:
    """The parked claims by workspace, so that an offered job finds one without visiting the others."""

    def __init__(self) -> None:
        self._groups: dict[JobFilter, _ClaimGroup] = {}
        self._by_alias: dict[str, list[_ClaimGroup]] = {}
        self._by_pattern: dict[str, list[_ClaimGroup]] = {}
        self._indexed = 0

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, wanted: JobFilter, poll_id: str) -> bool:
        """Returns False if there is no room."""
        if (group := self._groups.get(wanted)) is None:
            if self._indexed >= MAX_INDEXED_WORKSPACES:
                return False
            group = self._groups[wanted] = _ClaimGroup(frozenset(wanted.executors))
            self._indexed += len(wanted.workspaces)
            for entry in set(wanted.workspaces):
                self._index_of(entry).setdefault(entry, []).append(group)
        group.poll_ids[poll_id] = None
        return True

    def remove(self, wanted: JobFilter, poll_id: str) -> None:
        group = self._groups[wanted]
        del group.poll_ids[poll_id]
        if group.poll_ids:
            return
        del self._groups[wanted]
        self._indexed -= len(wanted.workspaces)
        for entry in set(wanted.workspaces):
            index = self._index_of(entry)
            index[entry].remove(group)
            if not index[entry]:
                del index[entry]

    def find(self, workspace: str, executor: str) -> str | None:
        by_pattern = (each for pattern, each in self._by_pattern.items() if wildcard_text(pattern, workspace))
        groups = chain(self._by_alias.get(workspace, ()), chain.from_iterable(by_pattern))
        return next((next(iter(group.poll_ids)) for group in groups if executor in group.executors), None)

    def _index_of(self, entry: str) -> dict[str, list[_ClaimGroup]]:
        return self._by_pattern if "*" in entry else self._by_alias


class LongPolls:
    """The parked commands, indexed by wake-up key, identity and deadline.

    The writer decides a woken command again. If it still has to wait, it is parked with its first deadline.
    """

    def __init__(self) -> None:
        self._ids = map(str, count())
        self._parked: dict[str, _Parked] = {}
        self._by_key: defaultdict[str, dict[str, None]] = defaultdict(dict)  # ordered sets of ids
        self._claims = _Claims()
        self._by_identity: dict[object, str] = {}
        self._deadlines = Deadlines()
        self._bytes = 0

    @property
    def next_deadline(self) -> float:
        return self._deadlines.earliest

    @property
    def has_claims(self) -> bool:
        return bool(self._claims)

    def park(self, command: QueuedCommand, poll: LongPoll, clock: float) -> bool:
        """Returns False if the deadline has passed or there is no room. The caller then replies at once."""
        deadline = command.poll_deadline or clock + poll.wait_ms / 1000
        if deadline <= clock or len(self._parked) >= CAPACITY or self._bytes >= MAX_BYTES:
            return False
        poll_id = next(self._ids)
        if isinstance(poll.wake_key, str):
            self._by_key[poll.wake_key][poll_id] = None
        elif not self._claims.add(poll.wake_key, poll_id):
            return False
        self._parked[poll_id] = _Parked(command._replace(poll_deadline=deadline), poll)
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

    def wake_claim(self, workspace: str, executor: str) -> QueuedCommand | None:
        """Remove and return one parked claim that could lease a job of this workspace and executor."""
        poll_id = self._claims.find(workspace, executor)
        return None if poll_id is None else self._remove(poll_id)

    def wake_all(self) -> list[QueuedCommand]:
        return [self._remove(poll_id) for poll_id in list(self._parked)]

    def remove_by_identity(self, identity: object) -> QueuedCommand | None:
        """Remove and return the parked command that a newer one with the same identity supersedes, if any."""
        poll_id = self._by_identity.get(identity)
        return None if poll_id is None else self._remove(poll_id)

    def _remove(self, poll_id: str) -> QueuedCommand:
        command, poll = self._parked.pop(poll_id)
        if isinstance(poll.wake_key, str):
            del self._by_key[poll.wake_key][poll_id]
            if not self._by_key[poll.wake_key]:
                del self._by_key[poll.wake_key]
        else:
            self._claims.remove(poll.wake_key, poll_id)
        self._by_identity.pop(poll.identity, None)
        self._bytes -= command.size
        self._deadlines.set(poll_id, None)
        return command
