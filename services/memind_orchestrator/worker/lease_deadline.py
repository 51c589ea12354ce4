"""The moment by which a job's processes must be dead, unless its lease is renewed first."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class LeaseDeadline:
    """A deadline on the `time.monotonic` clock, which every process of the machine shares."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self._listeners: list[Callable[[float], None]] = []

    def extend(self, deadline: float) -> None:
        """Move the deadline later. Acknowledgements may arrive out of order, so an earlier one is ignored."""
        if deadline > self.deadline:
            self.deadline = deadline
            for listener in self._listeners:
                listener(deadline)

    @contextmanager
    def watched_by(self, listener: Callable[[float], None]) -> Iterator[None]:
        self._listeners.append(listener)
        try:
            yield
        finally:
            self._listeners.remove(listener)
