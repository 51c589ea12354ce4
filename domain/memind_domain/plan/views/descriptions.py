"""Describes each kind of node, and each tool, for a plan's prose."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import UNSET, UnsetType, ValidationError

from memind_domain.plan import authority, constraints
from memind_domain.plan.freeze.draft import Draft
from memind_domain.plan.quoting import quote, quote_name
from memind_domain.plan.references import (
    describe_reference,
    describe_route,
    is_reference,
    is_text,
    parse_reference,
)
from memind_schemas.plan.authority import MODIFYING_VERBS
from memind_schemas.plan.catalogue import Tool, ToolSandbox
from memind_schemas.plan.definitions import (
    Agent,
    Branch,
    Call,
    EmitValue,
    Entry,
    Field,
    Join,
    Reason,
    Select,
    Transform,
    Validate,
    Wait,
)
from memind_schemas.plan.values import Json

_IF_INTERRUPTED = {
    "retry": "it is called again.",
    "halt": "the run halts until an operator decides.",
    "skip": "the run goes on without it. WARNING: nobody will know whether it took effect.",
    None: "the plan does not say what happens.",
}
AGENT_AUTHORITY = (
    "It MAY CHANGE OR DELETE ANY FILE in the workspace, run programs, and send what it reads to its model."
)
MAY_CHANGE_TESTS = "It MAY CHANGE THE TESTS that check it."
_IF_MISSING = {"fail": "the step fails", "omit": "it is left out"}
_IF_INVALID = {"fail": "the step fails", "drop": "it is left out"}
_REPEATING = {True: "safe to repeat", False: "NOT safe to repeat", None: "not said to be safe to repeat"}


def describe_node(draft: Draft, node: str) -> Iterator[str]:
    match definition := draft.definitions.get(node):
        case Entry():
            yield f"Takes untrusted input: {_fields(definition.input) or 'none'}."
        case Call():
            yield from _call(definition, legacy=draft.is_legacy, reads=bool(draft.reads[node]))
        case Agent():
            yield from _agent(definition)
        case Reason():
            yield f"Asks the model, up to {definition.max_attempts} times, with this prompt:"
            yield from (f"  {_describe_value(part, draft.is_legacy)}" for part in definition.prompt)
            yield f"The answer must fit {quote(definition.output_schema)}"
        case Transform():
            yield from _transform(definition)
        case Validate():
            yield from _validate(definition)
        case Branch():
            yield f"Tests, in {quote_name(definition.evaluator)}: {quote(definition.predicate)}"
        case Select():
            cases = ", ".join(definition.cases)
            yield f"Chooses among {cases}, in {quote_name(definition.evaluator)}: {quote(definition.predicate)}"
        case Join():
            awaited = (
                f"{quote_name(edge.id)} from {quote_name(edge.source)}"
                for edge in draft.topology.incoming[node]
            )
            yield f"Waits for every one of the edges {', '.join(awaited)}."
        case Wait():
            yield f"Waits for {describe_duration(definition.duration_ms)}. Meanwhile the run keeps its workspace."
        case None:
            yield f"MALFORMED: {quote(draft.topology.nodes[node].definition)}"


def _call(call: Call, *, legacy: bool, reads: bool) -> Iterator[str]:
    if loop := call.for_each:
        pace = "one at a time" if loop.max_concurrent == 1 else f"{loop.max_concurrent} at a time"
        elements = _describe_value(loop.elements, legacy)
        yield f"REPEATS up to {loop.max_items} times, {pace}, for each element of {elements}"
    yield f"Calls {quote_name(call.tool)} with" + (":" if call.args else " no arguments.")
    yield from (
        f"  {quote_name(name)} = {_describe_value(call.args[name], legacy)}" for name in sorted(call.args)
    )
    if reads:
        yield f"If a value is missing, {_IF_MISSING[call.on_missing_value]}."
    yield from (f"May {authority.describe(claim)}" for claim in call.authority)
    if call.output:
        yield f"Yields {_fields(call.output)}."
    if call.declassifies:
        yield f"Accepts untrusted data, and DECLASSIFIES {', '.join(map(quote_name, call.declassifies))}."
    if not call.authority:
        effect = "Its effects are UNKNOWN, as it claims no authority"
    elif any(claim.verb in MODIFYING_VERBS for claim in call.authority):
        effect = "MODIFIES data"
    else:
        effect = "Read-only"
    yield f"{effect}; {_REPEATING[call.replay_safe]}."
    if retry := call.retry:
        first, longest = describe_duration(retry.delay_ms), describe_duration(retry.max_delay_ms)
        yield f"If the tool fails, it is tried up to {retry.max_attempts} times in all."
        yield f"  The delay begins at {first}, and doubles up to {longest}."
    yield f"If interrupted, {_IF_INTERRUPTED[call.on_indeterminate]}"


def _agent(agent: Agent) -> Iterator[str]:
    yield f"Gives the coding agent {quote_name(agent.executor)} this instruction:"
    yield f"  {_describe_value(agent.instruction, legacy=False)}"
    yield AGENT_AUTHORITY
    yield describe_agent_sandbox(agent)
    yield "It works on a copy, while no other step runs. Its changes are applied only if the workspace's checks pass."
    if agent.allow_test_changes:
        yield MAY_CHANGE_TESTS
    yield describe_agent_limits(agent)
    yield f"If it changes nothing, the step {'succeeds' if agent.allow_no_changes else 'fails'}."
    yield "Yields its summary and the files that it changed, untrusted."


def describe_agent_sandbox(agent: Agent) -> str:
    text = describe_sandbox(authority.sandbox_of(agent))
    return text + " It MAY ALSO CHANGE GIT'S HOOKS." if agent.writable_git else text


def describe_agent_limits(agent: Agent) -> str:
    attempts = "1 attempt" if agent.max_attempts == 1 else f"up to {agent.max_attempts} attempts, each"
    tokens = f"at most {agent.max_tokens} tokens" if agent.max_tokens else "NO CAP on tokens"
    cost = f"at most {quote(agent.max_cost_usd)} USD" if agent.max_cost_usd else "NO CAP on cost"
    return f"Makes {attempts} of at most {describe_duration(agent.timeout_ms)}; in all, {tokens} and {cost}."


def _transform(transform: Transform) -> Iterator[str]:
    source = transform.source.reference
    if transform.format:
        yield f"Reads, as {transform.format}, {describe_reference(source)}"
    else:
        yield f"Reads the artifact of step {quote_name(source.node)}{describe_route(source)}"
    yield from (
        f"  then {quote_name(operation.name)} {quote(operation.args)}" for operation in transform.steps
    )
    if isinstance(transform.emit, EmitValue):
        yield f"Emits the result as text in {quote_name(transform.emit.field)}."
    else:
        yield "Emits rows."
    if transform.output:
        yield f"Yields {_fields(transform.output)}."


def _validate(validate: Validate) -> Iterator[str]:
    yield f"Checks {_describe_value(validate.source, legacy=False)}, or each element if that is a list."
    yield "Accepts untrusted data, keeps only these fields, and DECLASSIFIES them:"
    for path, constraint in sorted(validate.fields.items()):
        yield f"  {quote_name(path)} must be {constraints.describe(constraint)}"
    yield f"If an item does not pass, {_IF_INVALID[validate.on_invalid]}."


def describe_tool(tool: Tool) -> Iterator[str]:
    returns = f"an artifact of {tool.artifact_format}" if tool.returns == "artifact" else tool.returns
    trust = "untrusted" if tool.untrusted else "trusted"
    yield f"Tool {tool.name}: {quote(tool.description)}"
    yield f"   Takes {quote(tool.arguments)}"
    yield f"   Returns {returns}, {trust}, within {tool.timeout_ms} ms; {_REPEATING[tool.replay_safe]}."
    if tool.outputs:
        yield f"   Yields {_fields(tool.outputs)}."
    if tool.declassifies:
        yield f"   May declassify {', '.join(map(quote_name, tool.declassifies))}."
    yield from (f"   Needs to {authority.describe(need)}" for need in tool.authority)
    yield f"   {describe_sandbox(tool.sandbox)}"


def describe_sandbox(sandbox: ToolSandbox | UnsetType) -> str:
    if sandbox is UNSET:
        return "Runs with NO SANDBOX: it may reach whatever its worker or server can."
    if (hosts := sandbox.network) is True:
        network = "ANY HOST"
    else:
        network = f"the hosts {quote(hosts)}" if hosts else "no network"
    git = "it MAY COMMIT and change branches" if sandbox.writable_git else ".git is read-only"
    return f"Runs in a sandbox, with this workspace only and {network}; {git}."


def _describe_value(value: Json, legacy: bool) -> str:
    """Render JSON with each reference in words. Literals are quoted, so none can be mistaken for a reference."""
    if is_reference(value):
        with suppress(ValidationError):
            return f"(← {describe_reference(parse_reference(value, legacy=legacy))})"
    if is_text(value) and not legacy:
        parts = " + ".join(_describe_value(part, legacy) for part in value["$text"])
        return f"(the text {parts or quote('')})"
    if isinstance(value, dict):
        members = (f"{quote(key)}: {_describe_value(value[key], legacy)}" for key in sorted(value))
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(_describe_value(member, legacy) for member in value) + "]"
    return quote(value)


def _fields(fields: Iterable[Field]) -> str:
    return ", ".join(f"{quote_name(field.path)} ({_type(field)})" for field in fields)


def _type(field: Field) -> str:
    if field.values:
        return f"one of {quote(field.values)}"
    return field.type if field.max_bytes is None else f"string of at most {field.max_bytes} bytes"


def describe_duration(milliseconds: int) -> str:
    """An exact duration, in the largest unit that divides it."""
    for unit, length in (("day", 86_400_000), ("hour", 3_600_000), ("minute", 60_000), ("second", 1000)):
        count, rest = divmod(milliseconds, length)
        if not rest:
            return f"{count} {unit}" if count == 1 else f"{count} {unit}s"
    return f"{milliseconds} ms"
