"""Page Data validation: the results of Portal's delivery checks, and the verdict computed from them."""

from typing import Annotated, Literal

from msgspec import Meta

from memind_schemas.base import Record, Request
from memind_schemas.fields import Count, Id, Label

Verdict = Literal["passed", "failed", "inconclusive"]


class Check(Request):
    id: Label
    status: Literal["passed", "failed", "skipped"]
    required: bool = True
    error_code: Label | None = None


class ObserveValidation(Request):
    """Record the results of a run's checks. `observationId` is the idempotency key."""

    version: Literal["page-data-validation-observation-v1"]
    run_id: Id
    observation_id: Id
    checks: Annotated[tuple[Check, ...], Meta(max_length=256)]
    page_count: Count = 0
    publication_count: Count = 0


class Validation(Record):
    observation_id: str
    verdict: Verdict
    checks: tuple[Check, ...]
    page_count: int
    publication_count: int
