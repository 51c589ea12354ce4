"""The `jobs` read model."""

from memind_domain import job
from memind_domain.log.stream import Stream
from memind_projections.compression import Compressed
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.jobs import JobSnapshot


class JobsProjection(SnapshotProjection):
    name = "jobs"
    version = 3
    kinds = ("job",)
    tables = ("jobs",)
    filters = ("status", "run_id")
    storage = Compressed(
        b'"status":"succeeded","reason":null,"attempt":1,"dispatch":{"executor":"","tenantId":"","workspace":"",'
        b'"timeoutMs":900000,"queueTimeoutMs":300000,"cancelGraceMs":5000,"maxAttempts":1,"inputArtifacts":[],'
        b'"version":"executor-dispatch-decision-v1","apply":true,"allowNoChanges":false,"maxTokens":null,'
        b'"maxCostUsd":null},'
        b'{"jobId":":executor-preview","runId":"","status":"blocked","reason":"executor_dispatch_not_implemented",'
        b'"attempt":0,"idempotencyKey":":build_plan:v1","dispatch":null,"workerId":null,"stopRequested":null,'
        b'"progress":null,"artifacts":[],"createdAt":"000Z","updatedAt":"000Z","revision":1,"position":1,'
        b'"version":"executor-job-state-v1","committed":false,"usage":null,"attemptUsage":[]}'
    )

    def snapshot(self, stream: Stream[job.Job]) -> JobSnapshot:
        return job.snapshot(stream)
