"""The `runs` read model."""

from memind_domain import run
from memind_domain.log.stream import Stream
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.runs import RunSnapshot

_OF_GATING = ("tenant_id", "workspace", "executor")
"""Null for an observe-only run, which therefore adds nothing to their indexes."""


class RunsProjection(SnapshotProjection):
    name = "runs"
    version = 3
    kinds = ("run",)
    tables = ("runs",)
    filters = ("status", "task_type", *_OF_GATING)

    def snapshot(self, stream: Stream[run.Run]) -> RunSnapshot:
        return run.snapshot(stream)

    def filter_value(self, snapshot: RunSnapshot, column: str) -> object:
        source = snapshot.gating if column in _OF_GATING else snapshot
        return source and getattr(source, column)
