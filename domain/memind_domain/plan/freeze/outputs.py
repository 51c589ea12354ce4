"""What a reference can find in a node's output, as far as a freeze can tell."""

from collections.abc import Iterable
from typing import NamedTuple

from memind_domain.plan.freeze.draft import Draft
from memind_domain.plan.paths import within
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.definitions import (
    Agent,
    Call,
    EmitValue,
    Entry,
    Field,
    Join,
    Reason,
    Transform,
    Validate,
)
from memind_schemas.plan.verbs import JSON_FORMATS, VERBS


class OutputField(NamedTuple):
    path: str
    has_members: bool = False

    def holds(self, path: str) -> bool:
        """Whether an item with this field can have a value at `path`."""
        return within(self.path, path) or (self.has_members and within(path, self.path))


ERROR_CODE = "error.code"
ERROR_FIELDS = [OutputField(ERROR_CODE), OutputField("error.message")]
"""The fields of the one item that a failed node gives."""
_AGENT_FIELDS = [
    OutputField("summary"),
    OutputField("filesChanged", has_members=True),
    OutputField("filesChangedCount"),
    OutputField("usage", has_members=True),
]


def output_fields(draft: Draft, node: str) -> list[OutputField] | None:
    """The fields of the items that a node gives when it succeeds. None if they may have any."""
    match definition := draft.definitions.get(node):
        case Entry():
            return _declared(definition.input)
        case Call():
            return _call_fields(definition, draft.tool_of(node))
        case Agent():
            return _AGENT_FIELDS
        case Transform():
            return _declared(definition.output) or _transform_fields(definition)
        case Validate():
            return [OutputField(path) for path in definition.fields]
        case Reason(output_schema={"properties": dict(properties)}) if properties:
            return [OutputField(name, has_members=True) for name in properties]
        case Join():
            return [OutputField("via"), OutputField("from"), OutputField("branch")]
    return None


def _declared(fields: Iterable[Field]) -> list[OutputField]:
    return [OutputField(field.path, field.type == "json") for field in fields]


def _call_fields(call: Call, tool: Tool | None) -> list[OutputField] | None:
    if tool is None:
        return _declared(call.output) or None
    if tool.returns in ("bytes", "media"):
        return [OutputField("mediaType"), OutputField("base64")]
    if declared := _declared(call.output or tool.outputs):
        return declared
    return [OutputField("value")] if tool.returns == "text" else None


def _transform_fields(transform: Transform) -> list[OutputField] | None:
    if isinstance(transform.emit, EmitValue):
        return [OutputField(transform.emit.field)]
    if transform.steps:
        gives_lines = (verb := VERBS.get(transform.steps[-1].name)) is not None and verb.keeps_format
    else:
        gives_lines = transform.format not in (None, *JSON_FORMATS)
    return [OutputField("value")] if gives_lines else None


def has_items(draft: Draft, node: str) -> bool:
    """Whether a node gives items when it succeeds."""
    if tool := draft.tool_of(node):
        return tool.returns != "artifact"
    return draft.topology.nodes[node].kind not in ("branch", "select", "wait")


class Outcomes(NamedTuple):
    """How a node may have ended, by the time that a later node reads it."""

    succeeded: bool
    failed: bool


def outcomes(draft: Draft, node: str, reader: str) -> Outcomes:
    topology = draft.topology
    if draft.is_legacy or node not in topology.nodes or not topology.leads_to(node, reader, on_error=True):
        return Outcomes(succeeded=True, failed=False)
    return Outcomes(succeeded=topology.leads_to(node, reader, on_error=False), failed=True)
