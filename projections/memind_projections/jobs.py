"""The `jobs` read model."""

from memind_domain import job
from memind_domain.log.stream import Stream
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.jobs import JobSnapshot


class JobsProjection(SnapshotProjection):
    name = "jobs"
    version = 2
    kinds = ("job",)
    tables = ("jobs",)
    filters = ("status", "run_id")

    def snapshot(self, stream: Stream[job.Job]) -> JobSnapshot:
        return job.snapshot(stream)
