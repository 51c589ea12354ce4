"""The results of the doctor's checks."""

from datetime import datetime
from typing import Literal

from memind_schemas.base import Record

TIMEOUT_SECONDS = 5.0
MAX_SKEW_SECONDS = 2.0

Status = Literal["ok", "skipped", "warning", "failed"]


class Finding(Record):
    check: str
    status: Status
    detail: str
    remedy: str | None = None


class Diagnosis(Record):
    healthy: bool
    findings: list[Finding]


def check_clock(check: str, theirs: datetime, asked: datetime, answered: datetime) -> Finding:
    """Compare a server's clock, read between `asked` and `answered`, with ours. Latency does not count as skew."""
    skew = (theirs - min(max(theirs, asked), answered)).total_seconds()
    if abs(skew) <= MAX_SKEW_SECONDS:
        return Finding(check, "ok", "agrees with this machine's")
    detail = f"is {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} this machine's"
    return Finding(check, "warning", detail, "run NTP on both: workers' health and readiness depend on it")
