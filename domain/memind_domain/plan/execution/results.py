"""Converts a step's result into its node's output, and checks it against the declared fields."""

from collections.abc import Sequence

from memind_domain.plan.execution.program import Program
from memind_domain.plan.fields import violations
from memind_domain.plan.handles import verdict_of
from memind_domain.plan.paths import assign
from memind_domain.plan.references import as_text
from memind_schemas.codec import encode
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.definitions import (
    Branch,
    Call,
    EmitValue,
    Field,
    Reason,
    Select,
    Transform,
    Validate,
)
from memind_schemas.plan.execution import Output
from memind_schemas.plan.steps import NodeFailure
from memind_schemas.plan.values import Json, JsonObject

MAX_ITEMS_BYTES = 768 * 1024
"""Wrapping each value of a list as an item can make it six times larger, and it must still fit in a page."""


def output_of(program: Program, node: str, value: Json) -> Output:
    match definition := program.definitions[node]:
        case Call():
            return _call_output(definition, program.tools[definition.tool], value)
        case Reason():
            return Output((_expect(value, dict, "a record"),))
        case Transform(emit=EmitValue(field)):
            text = "\n".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
            return _checked([assign({}, field, text)], definition.output)
        case Transform():
            return _checked(rows(_expect(value, list, "a list, to be emitted as rows")), definition.output)
        case Validate():
            return _checked(rows(_expect(value, list, "a list")), ())
        case Branch():
            return Output(verdict=verdict_of(definition, _expect(value, bool, "true or false")))
        case Select():
            return Output(verdict=verdict_of(definition, value))
    raise TypeError(f"{node} needs no worker")


def _call_output(call: Call, tool: Tool, value: Json) -> Output:
    fields = (*call.output, *tool.outputs)
    match tool.returns:
        case "text":
            path = fields[0].path if fields else "value"
            return _checked([assign({}, path, _expect(value, str, "text"))], fields)
        case "json":
            return _checked(rows(value), fields)
        case "artifact":
            return Output(artifact=_expect(value, str, "the text of an artifact"))
        case "bytes" | "media":
            return Output((_expect(value, dict, "{mediaType, base64}"),))


def rows(value: Json) -> list[JsonObject]:
    """An item for each element of a list, or else one item. What is not a record goes under `value`."""
    values = value if isinstance(value, list) else [value]
    return [each if isinstance(each, dict) else {"value": each} for each in values]


def _expect(value: Json, kind: type, expected: str) -> Json:
    if not isinstance(value, kind):
        raise NodeFailure("output_schema_violation", f"the result must be {expected}")
    return value


def _checked(items: list[JsonObject], fields: Sequence[Field]) -> Output:
    if (size := len(encode(items))) > MAX_ITEMS_BYTES:
        raise NodeFailure("too_large", f"its items come to {size} bytes; return at most {MAX_ITEMS_BYTES}")
    for index, item in enumerate(items):
        if problem := next(violations(item, fields), None):
            raise NodeFailure("output_schema_violation", f"item {index}: {problem}")
    return Output(tuple(items))
