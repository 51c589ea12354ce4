"""What an attempt reports about its work: the files it changed, its checks, and what its model calls used."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import MAX_SAFE_INTEGER, Count

MAX_SUMMARY_CHARACTERS = 16_000
MAX_LISTED_PATHS = 500
MAX_PATH_CHARACTERS = 4096
MAX_CHECKS = 32
MAX_COST_USD = 1e9
MAX_CHECK_NAME_CHARACTERS = 200

FilePath = Annotated[str, Meta(max_length=MAX_PATH_CHARACTERS)]
"""Relative to the workspace."""


class Usage(Request):
    """What model calls used, as the provider reported it."""

    input_tokens: Count = 0
    """Includes tokens that were read from, or written to, the provider's cache."""
    output_tokens: Count = 0
    cost_usd: Annotated[float, Meta(ge=0, le=MAX_COST_USD)] | None = 0.0
    """Null when the price of any call is unknown."""

    def __add__(self, other: "Usage") -> "Usage":
        """The sum stops at each field's limit, so that it can always be decoded again."""
        return Usage(
            min(self.input_tokens + other.input_tokens, MAX_SAFE_INTEGER),
            min(self.output_tokens + other.output_tokens, MAX_SAFE_INTEGER),
            None
            if self.cost_usd is None or other.cost_usd is None
            else min(self.cost_usd + other.cost_usd, MAX_COST_USD),
        )


class AttemptUsage(Record):
    attempt: int
    usage: Usage


class CheckResult(Request):
    """The outcome of one `verify` command."""

    name: Annotated[str, Meta(max_length=MAX_CHECK_NAME_CHARACTERS)]
    status: Literal["passed", "failed", "timed_out"]
    duration_ms: Count


class FileChange(Request):
    path: FilePath
    change: Literal["added", "modified", "deleted"]


class AttemptReport(Request):
    """`summary` and `filesChanged` are private, and are erased with the run. The rest is public."""

    summary: Annotated[str, Meta(max_length=MAX_SUMMARY_CHARACTERS)] | None = None
    """The agent's last message."""
    files_changed: Annotated[tuple[FileChange, ...], Meta(max_length=MAX_LISTED_PATHS)] = ()
    """Only the first ones, if there are many."""
    files_changed_count: Count = 0
    checks: Annotated[tuple[CheckResult, ...], Meta(max_length=MAX_CHECKS)] = ()
    usage: Usage | None = None
    """Null when the worker does not see the agent's model calls."""


class PrivateReport(Record):
    summary: str | None = None
    files_changed: tuple[FileChange, ...] = ()


class ReportStored(Event):
    """`private` holds an attempt's summary and file names. It has its own stream, so the job's stays small."""

    TYPE = "attempt_report_stored"

    private: PrivateReport | UnsetType = UNSET


class ConflictsStored(Event):
    """`private` holds the paths that a committed job could not apply. It has its own stream too."""

    TYPE = "apply_conflicts_stored"

    private: tuple[str, ...] | UnsetType = UNSET


ResultEvent = ReportStored | ConflictsStored
