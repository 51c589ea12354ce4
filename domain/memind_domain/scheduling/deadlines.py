"""Keys in the order of when they fall due."""

import math
from bisect import bisect_left, insort


class Deadlines:
    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._order: list[tuple[float, str]] = []

    @property
    def earliest(self) -> float:
        return self._order[0][0] if self._order else math.inf

    def set(self, key: str, due: float | None) -> None:
        if (old := self._due.pop(key, None)) is not None:
            del self._order[bisect_left(self._order, (old, key))]
        if due is not None:
            self._due[key] = due
            insort(self._order, (due, key))

    def due_by(self, time: float, limit: int) -> list[str]:
        return [key for due, key in self._order[:limit] if due <= time] if self.earliest <= time else []
