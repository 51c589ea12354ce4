"""Steps: the work that a plan's run sends to a worker, and the results that come back."""

from typing import Literal, Self

from msgspec import UNSET, UnsetType

from memind_schemas.base import Record, Request
from memind_schemas.codec import encode
from memind_schemas.execution import MAX_ARTIFACT_BYTES
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import Returns, ToolSandbox
from memind_schemas.plan.content import Content
from memind_schemas.plan.definitions import Constraint, Operation
from memind_schemas.plan.outputs import Output, OutputShape, StoredOutput
from memind_schemas.plan.values import Json, JsonObject, json_problem, to_storable_text
from memind_schemas.plan.verbs import ArtifactFormat

# Both leave room for an envelope within one message.
MAX_STEP_BYTES = 384 * 1024
MAX_INLINE_BYTES = 256 * 1024
_MAX_MESSAGE_LENGTH = 2000

# The executor names that a worker lists to be sent each kind of step.
TOOL_PREFIX = "tool:"
CELL_PREFIX = "cell:"
REASON_EXECUTOR = "step:reason"
TRANSFORM_EXECUTOR = "step:transform"
VALIDATE_EXECUTOR = "step:validate"
STEP_PREFIXES = (TOOL_PREFIX, CELL_PREFIX, "step:")

FailureCode = Literal[
    "missing_value",
    "several_items",
    "invalid_value",
    "outside_authority",
    "invalid_arguments",
    "unavailable",
    "tool_error",
    "model_error",
    "transform_error",
    "predicate_unevaluatable",
    "output_schema_violation",
    "timeout",
    "too_large",
    "failed_by_operator",
    "verify_failed",
    "no_changes",
    "apply_incomplete",
    "agent_error",
]


class CallAuthority(Record):
    needs: tuple[Claim, ...]
    """Those of the tool's claims whose scopes name an argument, as in the catalogue."""
    approved: tuple[Claim, ...]


class CallTool(Record, tag_field="kind", tag="call"):
    tool: str
    args: JsonObject
    schema: JsonObject
    """The approved schema of the arguments, which may be narrower than the tool's own."""
    returns: Returns
    sandbox: ToolSandbox | UnsetType = UNSET
    """The approved sandbox. A worker that confines the tool less must fail the call with `outside_authority`."""
    authority: CallAuthority | UnsetType = UNSET
    """The scopes have passed as text. Only a worker can check where they lead through the workspace's links."""


class InstructAgent(Record, tag_field="kind", tag="agent"):
    """A worker receives it as an ordinary job's `instruction`, and not as a step."""

    instruction: str
    sandbox: ToolSandbox | UnsetType = UNSET
    """The approved sandbox. Absent if none is required."""


class AskModel(Record, tag_field="kind", tag="reason"):
    model: str
    prompt: str
    output_schema: JsonObject
    max_attempts: int


class ReadArtifact(Record, tag_field="kind", tag="transform"):
    text: str
    format: ArtifactFormat
    operations: tuple[Operation, ...]


class CheckRows(Record, tag_field="kind", tag="validate"):
    """The result is a list: the listed fields of each row that meets their constraints."""

    rows: list[JsonObject]
    fields: dict[str, Constraint]
    on_invalid: Literal["fail", "drop"]


class Evaluate(Record, tag_field="kind", tag="predicate"):
    cell: str
    source: str
    outputs: dict[str, tuple[JsonObject, ...]]
    """Items by output key."""
    cases: tuple[str, ...] | None = None
    """For a select, the answer is one of these or null. For a branch this is None, and the answer is a boolean."""


StepPayload = CallTool | InstructAgent | AskModel | ReadArtifact | CheckRows | Evaluate


class StepInput(Record):
    node: str
    route: str
    outputs: tuple[Output, ...]
    """One, or one for each item of a loop."""


class Unresolved(Record, tag_field="kind", tag="unresolved"):
    """A node that reads a stored output. The worker downloads that, and resolves the node as the engine would."""

    content: Content
    """The plan, cut down to the node, its source and their tools."""
    inputs: tuple[StepInput, ...]
    timeout_ms: int
    """The time that the step has once it is resolved."""
    elements: Output | None = None
    item: int | None = None
    """For an item of a loop: the index of its element in `elements`."""


class Step(Record):
    frame: int
    attempt: int
    node: str
    idempotency_key: str
    """The same for every attempt at this node on this route, and at this item of a loop."""
    timeout_ms: int
    task: StepPayload | Unresolved
    shape: OutputShape | None = None
    """None for a predicate, whose result is only a verdict."""
    max_inline_bytes: int = MAX_INLINE_BYTES
    """A larger result should be given its `shape`, and uploaded as the job's artifact."""


class StepSucceeded(Request, tag_field="outcome", tag="succeeded"):
    value: Json
    stored: StoredOutput | UnsetType = UNSET
    """Sent, with a null `value`, for an output that was uploaded."""


class StepFailed(Request, tag_field="outcome", tag="failed"):
    code: FailureCode
    message: str


StepResult = StepSucceeded | StepFailed


class NodeFailure(Exception):
    """Fails one frame. The run continues if the node has an error edge."""

    def __init__(self, code: FailureCode, message: str) -> None:
        self.result = StepFailed(code, to_storable_text(message[:_MAX_MESSAGE_LENGTH]))
        super().__init__(code, self.result.message)

    @classmethod
    def of(cls, code: FailureCode, error: BaseException) -> Self:
        return cls(code, f"{type(error).__name__}: {error}")


def check_result(value: Json, max_bytes: int = MAX_ARTIFACT_BYTES) -> None:
    """Fail the node if its result is not storable JSON, or is too large."""
    if problem := json_problem(value):
        raise NodeFailure("output_schema_violation", f"the result {problem}")
    size = len(encode(value))
    if size > max_bytes:
        raise NodeFailure("too_large", f"the result is {size} bytes; return at most {max_bytes}")
