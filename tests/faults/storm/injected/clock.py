"""Shifts this process's wall clock by the seconds in the file `STORM_CLOCK`. The machine's clock is not touched."""

import os
from datetime import datetime, timedelta
from pathlib import Path

from memind_orchestrator.runtime import process


class ShiftedDatetime(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.now(tz) + timedelta(seconds=int(Path(os.environ["STORM_CLOCK"]).read_text()))


def install():
    process.datetime = ShiftedDatetime
