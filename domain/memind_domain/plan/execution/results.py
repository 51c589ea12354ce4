"""Converts a step's result into its node's output, and checks it against the declared fields."""

from collections.abc import Sequence

from memind_domain.plan.execution.frames import Frame
from memind_domain.plan.execution.program import Program
from memind_domain.plan.fields import violations
from memind_domain.plan.handles import verdict_of
from memind_domain.plan.paths import assign
from memind_domain.plan.references import as_text
from memind_schemas.codec import encode
from memind_schemas.plan.definitions import (
    Agent,
    Branch,
    Call,
    EmitValue,
    Field,
    Reason,
    Select,
    Transform,
    Validate,
)
from memind_schemas.plan.outputs import Output, OutputShape
from memind_schemas.plan.steps import MAX_INLINE_BYTES, NodeFailure, StepSucceeded, check_result
from memind_schemas.plan.values import Json, JsonObject

MAX_ITEMS_BYTES = 768 * 1024
"""Wrapping each value of a list as an item can make it six times larger, and it must still fit in a page."""


def fits_in_log(value: Json, max_inline_bytes: int) -> bool:
    size, elements = len(encode(value)), len(value) if isinstance(value, list) else 0
    return size <= max_inline_bytes and size + elements * len('{"value":}') <= MAX_ITEMS_BYTES


def shape_of(program: Program, frame: Frame) -> OutputShape | None:
    """How a step's result becomes the frame's output. None for a predicate."""
    if program.loop_of(frame.node, frame.item):
        return OutputShape("elements")
    match definition := program.definitions[frame.node]:
        case Call():
            tool = program.tools[definition.tool]
            fields = (*definition.output, *tool.outputs)
            text_path = fields[0].path if fields and tool.returns == "text" else "value"
            return OutputShape(tool.returns, fields, text_path)
        case Agent() | Reason():
            return OutputShape("record")
        case Transform(emit=EmitValue(field)):
            return OutputShape("joined", definition.output, field)
        case Transform():
            # As `json`, a result that is not a list, such as a count, is one item.
            return OutputShape("rows" if program.content.is_legacy else "json", definition.output)
        case Validate():
            return OutputShape("rows")
    return None


def output_of(program: Program, frame: Frame, result: StepSucceeded) -> Output:
    """The output that a worker's result gives. The worker has already shaped and checked one that it stored."""
    check_result(result.value, MAX_INLINE_BYTES)
    match definition := program.definitions[frame.node]:
        case Branch():
            return Output(verdict=verdict_of(definition, _expect(result.value, bool, "true or false")))
        case Select():
            return Output(verdict=verdict_of(definition, result.value))
    if result.stored:
        check_result(result.stored.preview)
        return Output(stored=result.stored)
    shape = shape_of(program, frame)
    assert shape
    output = shaped(shape, result.value)
    if (size := len(encode(output.items))) > MAX_ITEMS_BYTES:
        raise NodeFailure("too_large", f"its items come to {size} bytes; return at most {MAX_ITEMS_BYTES}")
    return output


def shaped(shape: OutputShape, value: Json) -> Output:
    match shape.form:
        case "text":
            return _checked([assign({}, shape.path, _expect(value, str, "text"))], shape.fields)
        case "json":
            return _checked(rows(value), shape.fields)
        case "artifact":
            return Output(artifact=_expect(value, str, "the text of an artifact"))
        case "bytes" | "media":
            return Output((_expect(value, dict, "{mediaType, base64}"),))
        case "record":
            return Output((_expect(value, dict, "a record"),))
        case "rows":
            return _checked(rows(_expect(value, list, "a list, to be emitted as rows")), shape.fields)
        case "joined":
            text = "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
            return _checked([assign({}, shape.path, text)], shape.fields)
        case "elements":
            return Output(tuple({"value": element} for element in _expect(value, list, "a list")))


def rows(value: Json) -> list[JsonObject]:
    """An item for each element of a list, or else one item. What is not a record goes under `value`."""
    values = value if isinstance(value, list) else [value]
    return [each if isinstance(each, dict) else {"value": each} for each in values]


def _expect(value: Json, kind: type, expected: str) -> Json:
    if not isinstance(value, kind):
        raise NodeFailure("output_schema_violation", f"the result must be {expected}")
    return value


def _checked(items: list[JsonObject], fields: Sequence[Field]) -> Output:
    for index, item in enumerate(items):
        if problem := next(violations(item, fields), None):
            raise NodeFailure("output_schema_violation", f"item {index}: {problem}")
    return Output(tuple(items))
