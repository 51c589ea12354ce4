"""Page Data validation: the results of Portal's delivery checks, and the verdict computed from them."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import force_setattr

from memind_schemas.base import Record, Request
from memind_schemas.fields import Count, Id, Label

Verdict = Literal["passed", "failed", "inconclusive"]


class Check(Request):
    id: Label
    status: Literal["passed", "failed", "skipped", "pass", "fail"]
    """`pass` and `fail` are stored and returned as `passed` and `failed`."""
    required: bool = True
    error_code: Label | None = None

    def __post_init__(self) -> None:
        if self.status in ("pass", "fail"):
            force_setattr(self, "status", f"{self.status}ed")


class ObservedRun(Request):
    """What it takes to start an observe-only run, beside its id."""

    request_id: Id
    workflow: Label
    task_type: Label
    config_version: Count


class ObserveValidation(Request):
    """Record the results of a run's checks. `observationId` is the idempotency key."""

    version: Literal["page-data-validation-observation-v1"]
    run_id: Id
    observation_id: Id
    checks: Annotated[tuple[Check, ...], Meta(max_length=256)]
    page_count: Count = 0
    publication_count: Count = 0
    start_if_missing: ObservedRun | UnsetType = UNSET
    """If no run has `runId`, because its observation was skipped or is still queued, start this one first."""


class Validation(Record):
    observation_id: str
    verdict: Verdict
    checks: tuple[Check, ...]
    page_count: int
    publication_count: int
