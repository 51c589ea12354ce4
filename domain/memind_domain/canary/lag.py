"""Measures how far the canary's evidence is behind the log, by the engine's own monotonic clock."""

from collections import deque


class RecentHeads:
    """The log's head over the last `seconds`, or since this engine took over if that is shorter.

    Events' own times would not do: after any long downtime, the events that a projector has yet to read are old.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._heads: deque[tuple[float, int]] = deque()

    def add(self, clock: float, head: int) -> None:
        self._heads.append((clock, head))
        while len(self._heads) > 1 and clock - self._heads[1][0] >= self._seconds:
            self._heads.popleft()

    def is_current(self, position: int) -> bool:
        """Whether evidence that was counted up to `position` reaches the oldest of these heads."""
        return position >= self._heads[0][1]

    def is_behind(self, position: int) -> bool:
        """Whether it lacks an event from `seconds` ago. Just after a takeover, it may be neither this nor current."""
        return not self.is_current(position) and self._heads[-1][0] - self._heads[0][0] >= self._seconds
