"""The execution request of an active run (`workflow-execution-request-v1`), and references to artifacts."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import replace

from memind_schemas.base import Request
from memind_schemas.fields import MAX_SAFE_INTEGER, Count, Id, Label, SessionBucket, Sha256
from memind_schemas.plan.values import JsonObject
from memind_schemas.results import MAX_COST_USD

MAX_ARTIFACT_BYTES = 8 * 2**20
MAX_ARTIFACTS = 16
"""The limit on the artifacts of one attempt, and on the input artifacts of one run."""

UPLOAD_PATH = "/v1/worker/jobs/{jobId}/artifacts/{name}"
INPUT_PATH = "/v1/worker/jobs/{jobId}/inputs/{sha256}"
ARTIFACT_PATH = "/v1/executor-jobs/{jobId}/artifacts/{sha256}"
LEASE_HEADER = "Memind-Lease-Token"

_DAY_MS = 86_400_000
_QueueTimeoutMs = Annotated[int, Meta(ge=1, le=7 * _DAY_MS)]

Gate = Literal[
    "kill_switch",
    "routing",
    "admin_switch",
    "portal_gate",
    "orchestrator_gate",
    "adapter",
    "worker_health",
    "authorization",
    "admission",
]


class ArtifactRef(Request):
    """A reference to a file that a job stored."""

    job_id: Id
    name: Label
    media_type: Annotated[str, Meta(pattern=r"^[A-Za-z0-9.+-]{1,60}/[A-Za-z0-9.+-]{1,60}\Z")]
    size: Annotated[int, Meta(ge=0, le=MAX_ARTIFACT_BYTES)]
    sha256: Sha256
    attempt: Count | UnsetType = UNSET
    """The attempt that uploaded it. It is set in a job's snapshot, and ignored in a request."""

    def without_attempt(self) -> "ArtifactRef":
        return replace(self, attempt=UNSET)


Artifacts = Annotated[tuple[ArtifactRef, ...], Meta(max_length=MAX_ARTIFACTS)]


class Subject(Request):
    """The tenant and user that a run acts for."""

    tenant_id: Id
    user_id: Id


class Authorization(Request):
    """Whether the caller has authorized this run. The `authorization` gate checks it."""

    granted: bool


AttemptTimeoutMs = Annotated[int, Meta(ge=1, le=_DAY_MS)]
DEFAULT_ATTEMPT_TIMEOUT_MS = 900_000
MaxAttempts = Annotated[int, Meta(ge=1, le=10)]
MaxTokens = Annotated[int, Meta(ge=1, le=MAX_SAFE_INTEGER)]
MaxCostUsd = Annotated[float, Meta(gt=0, le=MAX_COST_USD)]


class Execution(Request, kw_only=True):
    """Which executor should carry out an active run, in which workspace, and within what limits."""

    version: Literal["workflow-execution-request-v1"]
    executor: Label
    portal_gate_open: bool
    subject: Subject
    workspace: Label
    """A workspace alias, never a path. Each worker maps it to a directory."""
    authorization: Authorization
    timeout_ms: AttemptTimeoutMs = DEFAULT_ATTEMPT_TIMEOUT_MS
    """The time limit of each attempt, counted from its start."""
    max_attempts: MaxAttempts = 1
    """Set it above 1 only if the task is safe to repeat."""
    fallback: Literal["native"] = "native"
    input_artifacts: Artifacts = ()
    cancel_grace_ms: Annotated[int, Meta(ge=0, le=300_000)] = 5000
    queue_timeout_ms: _QueueTimeoutMs = 300_000
    apply: bool = True
    """False makes a proposal: the diff, the summary and the checks come back, and nothing is applied."""
    allow_no_changes: bool = False
    """Lets an agent that changed nothing succeed."""
    allow_test_changes: bool = False
    """Checks the changes only with the tests as the agent left them, and not also with the original ones."""
    max_tokens: MaxTokens | None = None
    """A cap on the input and output tokens of all attempts together."""
    max_cost_usd: MaxCostUsd | None = None
    """A cap on the cost of all attempts together."""
    session_bucket: SessionBucket | UnsetType | None = UNSET
    """As in Portal's events. The dry-run metrics count the run's decision in this session."""
    synthetic: bool | UnsetType = UNSET
    """A smoke run, which the dry-run metrics leave out."""


class PlanInvocation(Request):
    """The plan to run, the digest that it must have, and its input."""

    plan_id: Label
    digest: Label
    input: JsonObject = field(default_factory=dict)


class PlanExecution(PlanInvocation, kw_only=True):
    """The request that starts a `plan-run-v1` run. The tenant and workspace come from the approved plan."""

    user_id: Id
    authorization: Authorization
    queue_timeout_ms: _QueueTimeoutMs = 300_000
    """The run halts if a step waits this long without a worker starting it."""
