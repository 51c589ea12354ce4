"""The `runs` read model."""

from memind_domain import run
from memind_domain.log.stream import Stream
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.runs import RunSnapshot


class RunsProjection(SnapshotProjection):
    name = "runs"
    version = 2
    kinds = ("run",)
    tables = ("runs",)
    filters = ("status", "task_type")

    def snapshot(self, stream: Stream[run.Run]) -> RunSnapshot:
        return run.snapshot(stream)
