"""A sorted set of timers."""

import math
from bisect import bisect_left, insort


class Deadlines:
    """At most one deadline per key, kept in order of time."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._order: list[tuple[float, str]] = []

    @property
    def earliest(self) -> float:
        return self._order[0][0] if self._order else math.inf

    def set(self, key: str, due: float | None) -> None:
        """Set the key's deadline, or clear it with None."""
        if (old := self._due.pop(key, None)) is not None:
            del self._order[bisect_left(self._order, (old, key))]
        if due is not None:
            self._due[key] = due
            insort(self._order, (due, key))

    def due_by(self, time: float, limit: int) -> list[str]:
        """Return up to `limit` keys that are due at `time`, earliest first. Their deadlines stay set."""
        return [key for due, key in self._order[:limit] if due <= time] if self.earliest <= time else []
