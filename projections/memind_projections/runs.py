"""The `runs` read model."""

from memind_domain import run
from memind_domain.log.stream import Stream
from memind_projections.compression import Compressed
from memind_projections.snapshots import SnapshotProjection
from memind_schemas.runs import RunSnapshot

_OF_GATING = ("tenant_id", "workspace", "executor")
"""Null for an observe-only run, which therefore adds nothing to their indexes."""


class RunsProjection(SnapshotProjection):
    name = "runs"
    version = 3
    kinds = ("run",)
    tables = ("runs",)
    filters = ("status", "task_type", "reason", *_OF_GATING)
    storage = Compressed(
        b'"gating":{"routingVersion":1,"routingPosition":1,"executor":"","tenantId":"","workspace":"",'
        b'"explanations":[]},"decision":{"engine":"orchestrator","candidateEngine":"orchestrator",'
        b'"dryRun":false,"handoffAllowed":true,"reason":"active",'
        b'{"runId":"","status":"succeeded","reason":null,"jobId":":executor-preview","validation":null,'
        b'"decision":{"engine":"native","candidateEngine":"native","dryRun":true,"handoffAllowed":false,'
        b'"reason":"observe_only","closedGates":[],"version":"workflow-execution-decision-v1"},"gating":null,'
        b'"requestId":"","workflow":{"name":"code-run-v1","version":1},"taskType":"","configVersion":0,'
        b'"createdAt":"000Z","updatedAt":"000Z","revision":3,"position":1,"nativeMayRun":false}'
    )

    def snapshot(self, stream: Stream[run.Run]) -> RunSnapshot:
        return run.snapshot(stream)

    def filter_value(self, snapshot: RunSnapshot, column: str) -> object:
        source = snapshot.gating if column in _OF_GATING else snapshot
        return source and getattr(source, column)
