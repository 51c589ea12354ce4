"""Builds the step that a frame sends to a worker, or the output of a frame that needs no worker."""

import hashlib
import re

from msgspec import to_builtins

from memind_domain.plan import predicates
from memind_domain.plan.authority import check_authority
from memind_domain.plan.execution.program import Program
from memind_domain.plan.execution.reader import BYTES_PER_VALUE, FrameReader
from memind_domain.plan.execution.results import MAX_ITEMS_BYTES, rows
from memind_domain.plan.execution.state import Execution, Frame
from memind_domain.plan.handles import verdict_of
from memind_domain.plan.paths import MISSING
from memind_domain.plan.references import as_text, describe_reference, substitute
from memind_schemas.codec import encode
from memind_schemas.plan.definitions import (
    Branch,
    Call,
    EmitRows,
    Join,
    Operation,
    Reason,
    Reference,
    Select,
    Transform,
    Validate,
)
from memind_schemas.plan.execution import Output
from memind_schemas.plan.steps import (
    MAX_STEP_BYTES,
    AskModel,
    CallTool,
    CheckRows,
    Evaluate,
    NodeFailure,
    ReadArtifact,
    Step,
    StepPayload,
)
from memind_schemas.plan.values import Json, json_problem
from memind_schemas.plan.verbs import JSON_FORMATS

PREDICATE_TIMEOUT_MS = 5_000
TRANSFORM_TIMEOUT_MS = 30_000
MODEL_TIMEOUT_MS = 120_000
"""A reason node's timeout is this, times its `maxAttempts`."""

_NAME = re.compile(r"\w+")


def local_output(run: Execution, program: Program, frame: Frame, reader: FrameReader) -> Output | None:
    """The output of a join or a structured predicate. None for a node that needs a worker."""
    match program.definitions[frame.node]:
        case Join():
            return _join_output(run, frame, reader)
        case Branch(evaluator=predicates.STRUCTURED) | Select(evaluator=predicates.STRUCTURED) as definition:
            read = reader.read_merged
            cases = predicates.parse_cases(definition).items()
            answer = next((label for label, predicate in cases if predicates.holds(predicate, read)), None)
            return Output(verdict=verdict_of(definition, answer))
    return None


def _join_output(run: Execution, join: Frame, reader: FrameReader) -> Output:
    budget = _ByteBudget(reader, MAX_ITEMS_BYTES, "join fewer arms, or give the edges before it shorter ids")
    sources = ((edge, run.frames[number]) for edge, number in sorted(join.arrivals))
    items = ({"via": edge, "from": source.node, "branch": source.route} for edge, source in sources)
    return Output(tuple(map(budget.spend, items)))


def step_for(run: Execution, program: Program, frame: Frame, attempt: int, reader: FrameReader) -> Step:
    """Build a frame's step. This is deterministic, so steps are rebuilt and not stored in the log."""
    payload, timeout_ms = _payload(program, reader, frame.node)
    reader.count((size := len(encode(payload))) // BYTES_PER_VALUE)
    if size > MAX_STEP_BYTES:
        raise NodeFailure("too_large", f"its inputs come to {size} bytes; pass at most {MAX_STEP_BYTES}")
    key = hashlib.sha256(encode([run.run_id, run.digest, frame.node, frame.route])).hexdigest()
    return Step(frame.number, attempt, frame.node, key, timeout_ms, payload)


def _payload(program: Program, reader: FrameReader, node: str) -> tuple[StepPayload, int]:
    match definition := program.definitions[node]:
        case Call():
            return _call_tool(program, reader, definition), program.tools[definition.tool].timeout_ms
        case Reason():
            return _ask_model(program, reader, definition), MODEL_TIMEOUT_MS * definition.max_attempts
        case Transform():
            return _read_artifact(program, reader, definition), TRANSFORM_TIMEOUT_MS
        case Validate():
            source = rows(_fill(reader, definition.source))
            return CheckRows(source, definition.fields, definition.on_invalid), TRANSFORM_TIMEOUT_MS
        case Branch() | Select():
            return _evaluate(reader, definition), PREDICATE_TIMEOUT_MS
    raise TypeError(f"{node} needs no worker")


class _ByteBudget:
    """Limits the total size of the values read, so that many references to one large value fail early."""

    def __init__(
        self, reader: FrameReader, max_bytes: int = MAX_STEP_BYTES, remedy: str = "pass less"
    ) -> None:
        self._reader = reader
        self._remaining = max_bytes
        self._message = f"what it reads is over {max_bytes} bytes; {remedy}"

    def spend(self, value: Json) -> Json:
        self._remaining -= (size := len(encode(value)))
        self._reader.count(size // BYTES_PER_VALUE)
        if self._remaining < 0:
            raise NodeFailure("too_large", self._message)
        return value


def _fill(reader: FrameReader, value: Json, *, omit_missing: bool = False) -> Json:
    """Replace the references in a value. A missing one fails the node, unless it is to be omitted."""
    budget = _ByteBudget(reader)

    def read(reference: Reference) -> Json:
        if (found := reader.read(reference)) is not MISSING:
            return budget.spend(found)
        if not omit_missing:
            raise NodeFailure("missing_value", f"there is no value for {describe_reference(reference)}")
        return MISSING

    return substitute(value, read, legacy=reader.is_legacy)


def _call_tool(program: Program, reader: FrameReader, call: Call) -> CallTool:
    tool = program.tools[call.tool]
    args = _fill(reader, call.args, omit_missing=call.on_missing_value == "omit")
    if problem := json_problem(args):
        raise NodeFailure("invalid_arguments", f"`args` {problem}")
    check_authority(tool, args, call.authority)
    return CallTool(tool.name, args, tool.arguments, tool.returns, sandbox=tool.sandbox)


def _ask_model(program: Program, reader: FrameReader, reason: Reason) -> AskModel:
    budget = _ByteBudget(reader)

    def read(reference: Reference) -> Json:
        value = reader.read(reference)
        return f"[unresolved: {reference.node}]" if value is MISSING else budget.spend(value)

    model = program.content.graph.target.model
    assert model is not None
    prompt = "".join(as_text(substitute(part, read, legacy=reader.is_legacy)) for part in reason.prompt)
    return AskModel(model, prompt, reason.output_schema, reason.max_attempts)


def _read_artifact(program: Program, reader: FrameReader, transform: Transform) -> ReadArtifact:
    source, steps = transform.source.reference, transform.steps
    if text_format := transform.format:
        text = as_text(_fill(reader, to_builtins(transform.source)))
    else:
        output, call = reader.output(source), program.definitions[source.node]
        if output is None or output.artifact is None:
            raise NodeFailure("missing_value", f"step {source.node} left no artifact on this route")
        assert isinstance(call, Call)
        text, text_format = output.artifact, program.tools[call.tool].artifact_format
    if not steps and isinstance(transform.emit, EmitRows) and not reader.is_legacy:
        # Without arguments, these verbs give every record and every line.
        steps = (Operation("artifact_json_slice" if text_format in JSON_FORMATS else "artifact_cat"),)
    return ReadArtifact(text, text_format, steps)


def _evaluate(reader: FrameReader, definition: Branch | Select) -> Evaluate:
    """Build a script's step. It carries only the outputs of the nodes that the script names."""
    named = (reader.frame_of(name) for name in sorted(set(_NAME.findall(definition.predicate))))
    outputs = {frame.key: output.items for frame in named if frame and (output := reader.output_of(frame))}
    cases = definition.cases if isinstance(definition, Select) else None
    return Evaluate(definition.evaluator, definition.predicate, outputs, cases)
