"""Keeps unchanged wiring reports out of the log. They show only that a Portal is alive, which is not history.

A report has a serial number like any event, so leaving it out would look like a gap. The next event that is
recorded for that process therefore names the serials that were left out.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from memind_schemas.portal import PortalEvent, PortalEventRecorded, Wiring, WiringReported

MAX_OMITTED = 500
"""A report is recorded after this many in a row were left out, so that the log does not forget the process."""

MAX_PROCESSES = 20_000
"""Beyond this, the process heard longest ago is forgotten. If it returns, its omitted reports show as a gap."""


class PortalProcess(NamedTuple):
    """What the engine knows of one Portal process that has reported its wiring."""

    key: str
    wiring: Wiring | None = None
    """None after a takeover, so that the next report is recorded."""
    heard_at: datetime | None = None
    highest: int = 0
    omitted: tuple[int, int] | None = None
    """The first and last serial of the reports that were left out since its last recorded event."""


def key_of(event: PortalEvent) -> str | None:
    """Identifies the sending process. One that does not number its events is known by its Portal's id."""
    if event.boot_id:
        return f"boot/{event.boot_id}"
    return f"portal/{event.data.portal_id}" if isinstance(event, WiringReported) else None


def must_record(process: PortalProcess, report: PortalEventRecorded) -> bool:
    """False only for a wiring report that changes nothing, reveals no gap and does not say `stopping`."""
    event, omitted = report.event, process.omitted
    return not (
        event.data == process.wiring
        and not event.data.stopping
        and process.heard_at
        and process.heard_at <= report.occurred_at
        and event.serial in (None, process.highest + 1)
        and not (omitted and omitted[1] - omitted[0] + 1 >= MAX_OMITTED)
    )


def after_recording(process: PortalProcess, report: PortalEventRecorded) -> PortalProcess:
    event = report.event
    highest = max(process.highest, event.serial or 0)
    if isinstance(event, WiringReported):
        return PortalProcess(process.key, event.data, report.occurred_at, highest)
    return PortalProcess(process.key, process.wiring, process.heard_at, highest)


def after_omitting(process: PortalProcess, report: PortalEventRecorded) -> PortalProcess:
    if (serial := report.event.serial) is None:
        return process._replace(heard_at=report.occurred_at)
    first = process.omitted[0] if process.omitted else serial
    return process._replace(heard_at=report.occurred_at, highest=serial, omitted=(first, serial))


class PortalProcesses:
    """The known processes, with the one heard longest ago first."""

    def __init__(self) -> None:
        self._known: dict[str, PortalProcess] = {}
        self._unsaved: dict[str, PortalProcess] = {}

    def get(self, key: str) -> PortalProcess | None:
        return self._known.get(key)

    def load(self, processes: Iterable[PortalProcess]) -> None:
        self._known = {process.key: process for process in processes}

    def put(self, process: PortalProcess, *, save: bool) -> None:
        self._known.pop(process.key, None)
        self._known[process.key] = process
        if len(self._known) > MAX_PROCESSES:
            del self._known[next(iter(self._known))]
        if save:
            self._unsaved[process.key] = process

    def take_unsaved(self) -> list[PortalProcess]:
        """The processes whose latest report is not in the log. They must be stored in the batch's own commit."""
        unsaved, self._unsaved = self._unsaved, {}
        return list(unsaved.values())
