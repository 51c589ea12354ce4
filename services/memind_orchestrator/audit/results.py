"""The results of verification: an error, or a report of what was and was not proved."""

from memind_schemas.audit import Anchor, LogSelection
from memind_schemas.base import Record


class IntegrityError(Exception):
    """The first place where the log, or an export, is not what was written."""

    def __init__(self, cause: str, position: int | None = None, line: int | None = None) -> None:
        super().__init__(cause, position, line)
        self.cause = cause
        self.position = position
        self.line = line

    def __str__(self) -> str:
        places = {"line": self.line, "position": self.position}
        place = ", ".join(f"{noun} {number}" for noun, number in places.items() if number is not None)
        return f"{place}: {self.cause}" if place else self.cause


class VerificationReport(Record):
    """The result of a verification that found nothing wrong."""

    events: int
    erased: int
    last: Anchor | None
    complete: bool
    """Whether the whole log was verified, from its first event."""
    proves: list[str]
    cannot_prove: list[str]


def build_report(
    selection: LogSelection,
    events: int,
    erased: int,
    unaccounted: int,
    last: Anchor | None,
    anchored: int | None,
) -> VerificationReport:
    """`anchored` is the highest position that an anchor confirmed.

    `unaccounted` counts the blank events whose tombstones lie beyond the selection.
    """
    complete = selection == LogSelection()
    proves, cannot = ["every event matches its hash"], []
    if complete:
        proves.append("from the first event on, none is missing, added or out of order")
    elif selection.run_id is None:
        proves.append("within this range, none is missing, added or out of order")
        cannot.append("anything about events outside this range")
    else:
        proves.append("no event is missing from the start or the middle of any stream in it")
        cannot.append(
            "that these are all of the run's events, or that the log holds them: that takes a whole export"
        )
    if erased > unaccounted:
        proves.append(f"{erased - unaccounted:,} blank events are accounted for by their tombstones")
    if unaccounted:
        cannot.append(f"that {unaccounted:,} blank events were erased honestly: their tombstones come later")
    if anchored is None:
        cannot.append(
            "that the chain was not cut short, or computed afresh by whoever could write it: "
            "pass --anchor with a head that was kept elsewhere"
        )
    else:
        reach = "the unbroken stretch of positions that ends at" if selection.run_id else "everything up to"
        proves.append(f"{reach} position {anchored} is as it was when the anchor was taken")
        if last and last.position > anchored:
            cannot.append(f"that what follows position {anchored} was not cut short or computed afresh")
    return VerificationReport(events, erased, last, complete, proves, cannot)
