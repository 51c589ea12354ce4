"""Builds the step that a frame sends to a worker, or the output of a frame that needs no worker."""

import hashlib
import re

from msgspec import UNSET, to_builtins

from memind_domain.plan import predicates
from memind_domain.plan.authority import check_authority, sandbox_of, scope_arguments
from memind_domain.plan.execution.frames import Frame
from memind_domain.plan.execution.program import Program
from memind_domain.plan.execution.reader import BYTES_PER_VALUE, FrameReader
from memind_domain.plan.execution.results import MAX_ITEMS_BYTES, rows, shape_of
from memind_domain.plan.execution.state import Execution, enclosing_loop
from memind_domain.plan.handles import verdict_of
from memind_domain.plan.paths import MISSING
from memind_domain.plan.references import (
    as_text,
    describe_reference,
    is_reference,
    parse_reference,
    substitute,
)
from memind_schemas.codec import encode
from memind_schemas.plan.definitions import (
    Agent,
    Branch,
    Call,
    Definition,
    EmitRows,
    ForEach,
    Join,
    Operation,
    Reason,
    Reference,
    Select,
    Transform,
    Validate,
    Wait,
)
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.steps import (
    MAX_INLINE_BYTES,
    MAX_STEP_BYTES,
    AskModel,
    CallAuthority,
    CallTool,
    CheckRows,
    Evaluate,
    InstructAgent,
    NodeFailure,
    ReadArtifact,
    Step,
    StepPayload,
    Unresolved,
)
from memind_schemas.plan.values import Json, json_problem
from memind_schemas.plan.verbs import JSON_FORMATS

PREDICATE_TIMEOUT_MS = 5_000
TRANSFORM_TIMEOUT_MS = 30_000
MODEL_TIMEOUT_MS = 120_000
"""A reason node's timeout is this, times its `maxAttempts`."""

MAX_HELD_BYTES = 8 * 1024 * 1024
"""Past this total of a run's outputs, its workers store all but the smallest, so the engine's memory levels off."""
_NEVER_STORE_BYTES = 1024
"""A result this small is never stored, because the reference to it would take about half as much."""

_WORD = re.compile(r"\w+")


def local_output(run: Execution, program: Program, frame: Frame, reader: FrameReader) -> Output | None:
    """The output of a join, a wait or a structured predicate. None for a node that needs a worker."""
    match program.definitions[frame.node]:
        case Join():
            return _join_output(run, frame, reader)
        case Wait():
            return Output()
        case Branch(evaluator=predicates.STRUCTURED) | Select(evaluator=predicates.STRUCTURED) as definition:
            return Output(verdict=verdict_of(definition, structured_answer(definition, reader)))
    return None


def structured_answer(definition: Branch | Select, reader: FrameReader) -> str | bool | None:
    """A branch's truth, or the label of a select's first case that holds."""
    cases = predicates.parse_cases(definition).items()
    answer = next(
        (label for label, predicate in cases if predicates.holds(predicate, reader.read_merged)), None
    )
    return bool(answer) if isinstance(definition, Branch) else answer


def _join_output(run: Execution, join: Frame, reader: FrameReader) -> Output:
    budget = _ByteBudget(reader, MAX_ITEMS_BYTES, "join fewer arms, or give the edges before it shorter ids")
    sources = ((edge, run.frames[number]) for edge, number in sorted(join.arrivals))
    items = ({"via": edge, "from": source.node, "branch": source.route} for edge, source in sources)
    return Output(tuple(map(budget.spend, items)))


def elements_of(for_each: ForEach, reader: FrameReader) -> list[Json]:
    """The list that a `forEach` goes through."""
    elements = for_each.elements
    if is_reference(elements):
        reference = parse_reference(elements, legacy=False)
        if (elements := reader.read(reference)) is MISSING:
            raise _no_value(reference)
        if not isinstance(elements, list):
            raise NodeFailure(
                "invalid_arguments", f"forEach needs a list, and {describe_reference(reference)} is not one"
            )
    budget = _ByteBudget(reader, reader.max_bytes, "give forEach a `path` to the part that the call needs")
    return list(budget.spend(elements))


def step_for(
    run: Execution,
    program: Program,
    frame: Frame,
    attempt: int,
    task: StepPayload | Unresolved,
    timeout_ms: int,
) -> Step:
    item = () if frame.item is None else (frame.item,)
    key = hashlib.sha256(encode([run.run_id, run.digest, frame.node, frame.route, *item])).hexdigest()
    shape, inline = shape_of(program, frame), _max_inline_bytes(run, program, frame)
    return Step(frame.number, attempt, frame.node, key, timeout_ms, task, shape, inline)


def _max_inline_bytes(run: Execution, program: Program, frame: Frame) -> int:
    if run.output_bytes > MAX_HELD_BYTES and not program.content.is_legacy:
        return _NEVER_STORE_BYTES
    if loop := enclosing_loop(run, frame):
        return max(MAX_INLINE_BYTES // loop.count, _NEVER_STORE_BYTES)  # so that one step can read every item
    return MAX_INLINE_BYTES


def timeout_ms_of(program: Program, definition: Definition) -> int:
    match definition:
        case Call():
            return program.tools[definition.tool].timeout_ms
        case Agent():
            return definition.timeout_ms
        case Reason():
            return MODEL_TIMEOUT_MS * definition.max_attempts
        case Branch() | Select():
            return PREDICATE_TIMEOUT_MS
    return TRANSFORM_TIMEOUT_MS


def payload_of(program: Program, reader: FrameReader, node: str) -> StepPayload:
    """What a worker is to do for a node. This is deterministic, so it is rebuilt and not stored in the log."""
    match definition := program.definitions[node]:
        case Call():
            return _call_tool(program, reader, definition)
        case Agent():
            return _instruct_agent(reader, definition)
        case Reason():
            return _ask_model(program, reader, definition)
        case Transform():
            return _read_artifact(program, reader, definition)
        case Validate():
            return CheckRows(rows(_fill(reader, definition.source)), definition.fields, definition.on_invalid)
        case Branch() | Select():
            return _evaluate(reader, definition)
    raise TypeError(f"{node} needs no worker")


class _ByteBudget:
    """Limits the total size of the values read, so that many references to one large value fail early."""

    def __init__(self, reader: FrameReader, max_bytes: int, remedy: str = "pass less") -> None:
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
    budget = _ByteBudget(reader, reader.max_bytes)

    def read(reference: Reference) -> Json:
        if (found := reader.read(reference)) is not MISSING:
            return budget.spend(found)
        if not omit_missing:
            raise _no_value(reference)
        return MISSING

    return substitute(value, read, legacy=reader.is_legacy)


def _no_value(reference: Reference) -> NodeFailure:
    return NodeFailure("missing_value", f"there is no value for {describe_reference(reference)}")


def _call_tool(program: Program, reader: FrameReader, call: Call) -> CallTool:
    tool = program.tools[call.tool]
    args = _fill(reader, call.args, omit_missing=call.on_missing_value == "omit")
    if problem := json_problem(args):
        raise NodeFailure("invalid_arguments", f"`args` {problem}")
    check_authority(tool, args, call.authority)
    needs = () if reader.is_legacy else tuple(filter(scope_arguments, tool.authority))
    authority = CallAuthority(needs, call.authority) if needs else UNSET
    return CallTool(tool.name, args, tool.arguments, tool.returns, tool.sandbox, authority)


def _instruct_agent(reader: FrameReader, agent: Agent) -> InstructAgent:
    instruction = as_text(_fill(reader, agent.instruction))
    if not instruction.strip():
        raise NodeFailure("invalid_arguments", "its instruction is empty")
    if (size := len(instruction.encode())) > MAX_STEP_BYTES:
        raise NodeFailure("too_large", f"its instruction is {size} bytes; pass at most {MAX_STEP_BYTES}")
    return InstructAgent(instruction, sandbox_of(agent))


def _ask_model(program: Program, reader: FrameReader, reason: Reason) -> AskModel:
    budget = _ByteBudget(reader, reader.max_bytes)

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
    named = (reader.frame_of(name) for name in sorted(words_in(definition)))
    outputs = {frame.key: output.items for frame in named if frame and (output := reader.output_of(frame))}
    cases = definition.cases if isinstance(definition, Select) else None
    return Evaluate(definition.evaluator, definition.predicate, outputs, cases)


def words_in(definition: Branch | Select) -> set[str]:
    """The words of a predicate. They include the id of every node that it reads."""
    return set(_WORD.findall(as_text(definition.predicate)))
