"""The definition of each kind of node. A node must match it by the time its plan is frozen."""

from typing import Annotated, Literal

from msgspec import Meta, field

from memind_schemas.base import Request
from memind_schemas.execution import (
    DEFAULT_ATTEMPT_TIMEOUT_MS,
    AttemptTimeoutMs,
    MaxAttempts,
    MaxCostUsd,
    MaxTokens,
)
from memind_schemas.fields import Count, Id, Label
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.graph import Kind
from memind_schemas.plan.values import Json, JsonObject
from memind_schemas.plan.verbs import ArtifactFormat

FieldType = Literal["string", "number", "boolean", "enum", "json"]
Network = bool | tuple[Annotated[str, Meta(min_length=1, max_length=300)], ...]
"""Whether a program may reach any host, or else the hosts that it may reach."""

ITEM = "$item"
"""In the arguments of a call with `forEach`, a reference to this node reads the current element of the list."""
MAX_ITEMS = 10_000
_DelayMs = Annotated[int, Meta(ge=1, le=7 * 86_400_000)]


class Field(Request, omit_defaults=True):
    """A field that every item of an output, or of an input, must have."""

    path: Id
    type: FieldType
    max_bytes: Count | None = None
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.values) != (self.type == "enum"):
            raise ValueError("an enum lists its `values`, and no other type does")
        if self.max_bytes is not None and self.type != "string":
            raise ValueError("only a string has `maxBytes`")


class Index(Request):
    index: Count


OWN_ROUTE = "own"
"""As a `branchId`: whichever run of the node is on the route of the frame that reads it."""


class Reference(Request, omit_defaults=True):
    """Part of an earlier node's output. It is written `{"$ref": {...}}`."""

    node: str
    select: Literal["first", "last", "all"] | Index | None = None
    """None reads the only item, and fails if there are several."""
    path: str | None = None
    branch_id: str | None = None


class Source(Request):
    reference: Reference = field(name="$ref")


class Entry(Request):
    input: tuple[Field, ...] = ()


class ForEach(Request):
    """Makes a call once for each element of a list."""

    elements: Json = field(name="in")
    """A reference to a list, or a list of literals."""
    max_items: Annotated[int, Meta(ge=1, le=MAX_ITEMS)]
    """A longer list fails the node before any call is made."""
    max_concurrent: Annotated[int, Meta(ge=1, le=256)] = 1


class Retry(Request):
    """Repeats a replay-safe call that failed. The delay doubles each time, up to `maxDelayMs`."""

    max_attempts: Annotated[int, Meta(ge=2, le=20)] = 3
    delay_ms: _DelayMs = 1000
    max_delay_ms: _DelayMs = 60_000

    def __post_init__(self) -> None:
        if self.max_delay_ms < self.delay_ms:
            raise ValueError("`maxDelayMs` (60000 by default) must be at least `delayMs`")


class Call(Request):
    tool: str
    args: JsonObject = field(default_factory=dict)
    output: tuple[Field, ...] = ()
    authority: tuple[Claim, ...] = ()
    on_missing_value: Literal["fail", "omit"] = "fail"
    declassifies: tuple[str, ...] = ()
    # These two are required. They accept `None` so that a freeze can report each with its own issue code.
    replay_safe: bool | None = None
    on_indeterminate: Literal["retry", "halt", "skip"] | None = None
    for_each: ForEach | None = None
    retry: Retry | None = None


class Agent(Request):
    """Gives a task to a coding agent. Its limits mean what they do in a code run's `execution`."""

    executor: Label
    instruction: Json
    """Text, a reference, or a text with references."""
    timeout_ms: AttemptTimeoutMs = DEFAULT_ATTEMPT_TIMEOUT_MS
    max_attempts: MaxAttempts = 1
    max_tokens: MaxTokens | None = None
    max_cost_usd: MaxCostUsd | None = None
    allow_no_changes: bool = False
    allow_test_changes: bool = False
    sandbox: bool = True
    """False allows an adapter that does not run under bubblewrap, and so any network and any change to git."""
    network: Network = False
    writable_git: bool = False


class Reason(Request):
    prompt: Annotated[tuple[Json, ...], Meta(min_length=1)]
    output_schema: JsonObject
    max_attempts: Annotated[int, Meta(ge=1, le=10)] = 3


class Operation(Request):
    """One operation of a transform: a verb and its named arguments."""

    name: str
    args: JsonObject = field(default_factory=dict)


class EmitRows(Request, tag_field="as", tag="rows"):
    """One item for each element of the result."""


class EmitValue(Request, tag_field="as", tag="value"):
    """One item, with the result as text in `field`."""

    field: Id = "value"


class Transform(Request):
    source: Source
    steps: Annotated[tuple[Operation, ...], Meta(max_length=32)] = ()
    emit: EmitRows | EmitValue = EmitRows()
    output: tuple[Field, ...] = ()
    format: ArtifactFormat | None = None
    """With a format, the source is a value, read as text of that format. Without, it is a call's artifact."""


class Constraint(Request, omit_defaults=True):
    """What a validate node requires of one value. Every key that is given must hold."""

    enum: Annotated[tuple[str | int | float | bool, ...], Meta(min_length=1, max_length=1000)] | None = None
    pattern: str | None = None
    """In RE2. It must match the whole text."""
    min_length: Count | None = None
    max_length: Count | None = None
    under: Id | None = None
    """A folder. The text must be a path inside it."""
    minimum: int | float | None = None
    maximum: int | float | None = None
    integer: bool = False


class Validate(Request):
    """Checks a value, or each element of a list. Its items have only the listed fields, and are not tainted."""

    source: Json
    fields: Annotated[dict[Id, Constraint], Meta(min_length=1)]
    on_invalid: Literal["fail", "drop"] = "fail"


class Branch(Request):
    evaluator: str
    predicate: Json


class Select(Request):
    evaluator: str
    predicate: Json
    cases: Annotated[tuple[Label, ...], Meta(min_length=1)]


class Wait(Request):
    """Pauses its route. The engine times it, so it needs no worker."""

    duration_ms: _DelayMs


class Join(Request):
    """Waits for all of its incoming edges. It has no fields."""


Definition = Entry | Call | Agent | Reason | Transform | Validate | Branch | Select | Join | Wait

DEFINITIONS: dict[Kind, type[Definition]] = {
    "entry": Entry,
    "call": Call,
    "agent": Agent,
    "reason": Reason,
    "transform": Transform,
    "validate": Validate,
    "branch": Branch,
    "select": Select,
    "join": Join,
    "wait": Wait,
}
