"""Search for runs and jobs by id prefix."""

from typing import Annotated

from msgspec import Meta

from memind_schemas.base import Record
from memind_schemas.fields import Id
from memind_schemas.jobs import JobSnapshot
from memind_schemas.pages import DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, Query
from memind_schemas.runs import RunSnapshot


class Search(Query):
    prefix: Id
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_SIZE)] = DEFAULT_PAGE_SIZE


class FindRuns(Search):
    """Find the runs whose ids begin with `prefix`, sorted by id. An exact match comes first."""


class FindJobs(Search):
    """Find the jobs whose ids begin with `prefix`, sorted by id. An exact match comes first."""


class FoundRuns(Record):
    runs: list[RunSnapshot]
    more: bool


class FoundJobs(Record):
    jobs: list[JobSnapshot]
    more: bool
