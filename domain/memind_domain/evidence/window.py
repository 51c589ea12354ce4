"""A window runs from a whole second up to the present, and is covered by a few spans of growing width."""

from datetime import datetime, timedelta
from itertools import pairwise
from typing import NamedTuple

from memind_domain.log import chain
from memind_schemas.errors import Refusal

LONGEST_WINDOW = timedelta(days=30)

READ_MODEL_RETENTION = LONGEST_WINDOW + timedelta(hours=1)
"""No answer depends on an older row of a read model, even if the reader's clock is behind."""

MIN_EVIDENCE_RETENTION = LONGEST_WINDOW + timedelta(days=1)
"""No such row depends on older evidence. A sample may be joined to an event from a little before it."""

BUCKET_WIDTHS = (1, 10, 60, 600, 3600, 86_400)
"""In seconds. Each divides the next."""

_MOST_STEPS = 60
_THE_END = 2**62


class BucketRange(NamedTuple):
    """The spans of one width that begin at `start` or later, and before `end`."""

    width: int
    start: int
    end: int


class Window(NamedTuple):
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
        return next(width for width in BUCKET_WIDTHS if self.seconds <= width * _MOST_STEPS)

    def latest(self, seconds: int) -> "Window":
        return Window(self.now, min(seconds, self.seconds))

    def cover(self) -> list[BucketRange]:
        widths = [width for width in BUCKET_WIDTHS if width <= self.step]
        edges = [-(-self.start // width) * width for width in widths]
        return [
            BucketRange(width, *ends)
            for width, ends in zip(widths, pairwise([*edges, _THE_END]), strict=True)
        ]


def from_request(seconds: int, now: datetime) -> Window:
    if seconds > (longest := int(LONGEST_WINDOW.total_seconds())):
        raise Refusal(
            "invalid_request", f"windowSeconds: may be at most {longest} ({LONGEST_WINDOW.days} days)"
        )
    return Window(now, seconds)


def from_epoch_second(second: int) -> datetime:
    return chain.EPOCH + timedelta(seconds=second)
