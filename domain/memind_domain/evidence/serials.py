"""Each Portal process numbers its events from 1. A number that was passed over is an event that was lost."""

from bisect import bisect_right
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple


class Gap(NamedTuple):
    first: int
    last: int
    position: int
    """Where in the log it showed up."""
    before: datetime
    """The time of the event that follows it, which is the latest that the lost ones can have."""


@dataclass
class SerialTracker:
    highest: int = 0
    gaps: list[Gap] = field(default_factory=list)
    """In the order of their serials."""

    def receive(self, serial: int, position: int, time: datetime) -> None:
        if serial > self.highest:
            if serial > self.highest + 1:
                self.gaps.append(Gap(self.highest + 1, serial - 1, position, time))
            self.highest = serial
            return
        index = bisect_right(self.gaps, serial, key=attrgetter("first")) - 1
        if index >= 0 and serial <= (gap := self.gaps[index]).last:
            sides = gap._replace(last=serial - 1, before=time), gap._replace(first=serial + 1)
            self.gaps[index : index + 1] = [side for side in sides if side.first <= side.last]
