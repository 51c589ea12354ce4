"""The time window that metrics cover, and the rollup buckets that make it up."""

from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from memind_domain.log import chain
from memind_schemas.errors import Refusal

LONGEST_WINDOW = timedelta(days=30)

READ_MODEL_RETENTION = LONGEST_WINDOW + timedelta(hours=1)
"""How long read models keep evidence. The extra hour allows for a reader whose clock is behind."""

MIN_EVIDENCE_RETENTION = LONGEST_WINDOW + timedelta(days=1)
"""How long the log must keep evidence. The extra day allows for a run whose events are some hours apart."""

BUCKET_WIDTHS = (1, 10, 60, 600, 3600, 86_400)
"""In seconds. Each divides the next."""

_MAX_POINTS = 60
_NO_END = 2**62


class BucketRange(NamedTuple):
    """The buckets of one width whose start is at least `start`, and less than `end`."""

    width: int
    start: int
    end: int


class Window(NamedTuple):
    """The last `seconds` before `now`, starting on a whole second."""

    now: datetime
    seconds: int

    @property
    def start(self) -> int:
        """In epoch seconds, rounded up: nothing older than the window's length is in it."""
        return -(-chain.epoch_ms(self.now) // 1000) - self.seconds

    @property
    def since(self) -> datetime:
        return from_epoch_second(self.start)

    @property
    def step(self) -> int:
        """The width of a point in the time series."""
        return next(width for width in BUCKET_WIDTHS if self.seconds <= width * _MAX_POINTS)

    def latest(self, seconds: int) -> "Window":
        return Window(self.now, min(seconds, self.seconds))

    def bucket_ranges(self) -> list[BucketRange]:
        """The buckets that cover the window exactly: narrow ones at its start, then ever wider ones."""
        widths = [width for width in BUCKET_WIDTHS if width <= self.step]
        edges = [-(-self.start // width) * width for width in widths]
        return [
            BucketRange(width, *ends) for width, ends in zip(widths, pairwise([*edges, _NO_END]), strict=True)
        ]


def from_request(seconds: int, now: datetime) -> Window:
    if seconds > (longest := int(LONGEST_WINDOW.total_seconds())):
        raise Refusal(
            "invalid_request", f"windowSeconds: may be at most {longest} ({LONGEST_WINDOW.days} days)"
        )
    return Window(now, seconds)


def from_epoch_second(second: int) -> datetime:
    return chain.EPOCH + timedelta(seconds=second)
