"""Detects lost events. Each Portal process numbers its events from 1, so a missing number is a lost event."""

from bisect import bisect_right
from dataclasses import dataclass, field
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple


class Gap(NamedTuple):
    """A range of serial numbers that have not been received."""

    first: int
    last: int
    position: int
    """The log position of the event that revealed the gap."""
    before: datetime
    """The time of the event after the gap. The lost events are no later than this."""


@dataclass
class SerialTracker:
    """The serial numbers received from one Portal process: the highest, and the gaps below it."""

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
