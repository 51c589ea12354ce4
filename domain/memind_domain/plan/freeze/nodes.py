"""Checks each node's own definition."""

from collections.abc import Iterable
from itertools import islice

import msgspec

from memind_domain.plan import constraints, predicates
from memind_domain.plan.freeze.calls import check_call
from memind_domain.plan.freeze.dataflow import MAX_FIELDS
from memind_domain.plan.freeze.draft import Draft, LibraryChecks, advice, dotted
from memind_domain.plan.freeze.outputs import output_fields
from memind_domain.plan.quoting import choices, quote, quote_name
from memind_domain.plan.references import is_computed
from memind_domain.routing.gates import is_adapter
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.plan.definitions import (
    Agent,
    Branch,
    Call,
    Operation,
    Reason,
    Reference,
    Select,
    Transform,
    Validate,
)
from memind_schemas.plan.verbs import VERBS, ArtifactFormat, Pattern

_READABLE_AS: dict[ArtifactFormat, str] = {
    "text": "text",
    "json": "json",
    "json5": "json",
    "jsonl": "json",
    "markdown": "markdown",
}


def check_nodes(draft: Draft, checks: LibraryChecks) -> None:
    for node, definition in draft.definitions.items():
        if draft.has_too_many_issues:
            return
        match definition:
            case Call():
                check_call(draft, node, definition, checks)
            case Agent():
                _check_agent(draft, node, definition)
            case Reason():
                _check_reason(draft, node, definition, checks)
            case Transform():
                _check_operations(draft, node, definition, _source_format(draft, node, definition), checks)
            case Validate():
                _check_constraints(draft, node, definition, checks)
            case Branch() | Select():
                _check_predicate(draft, node, definition, checks)


def _check_agent(draft: Draft, node: str, agent: Agent) -> None:
    if not is_adapter(agent.executor):
        message = f'executor: {quote_name(agent.executor)} is not an adapter; name one, such as "aider"'
        draft.error("invalid_definition", message, node)
    instruction = agent.instruction
    if not (is_computed(instruction) or (isinstance(instruction, str) and instruction.strip())):
        message = 'instruction: write the task as text, or as {"$text": [...]} to join texts and references'
        draft.error("invalid_definition", message, node)


def _check_reason(draft: Draft, node: str, reason: Reason, checks: LibraryChecks) -> None:
    if checks.models and draft.graph.target.model not in checks.models:
        draft.error(
            "missing_model", f"set the plan's `target.model` to one of {choices(checks.models)}", node
        )
    elif draft.graph.target.model is None:
        draft.error("missing_model", "set the plan's `target.model` to the model that reason nodes ask", node)
    if reason.output_schema.get("type") != "object":
        draft.error(
            "invalid_output_schema", f"the answer is a record; {advice('outputSchema.type', 'object')}", node
        )
    elif problem := checks.answer_schema(reason.output_schema):
        draft.error("invalid_output_schema", f"write a self-contained JSON Schema: {quote(problem)}", node)


def _source_format(draft: Draft, node: str, transform: Transform) -> ArtifactFormat | None:
    """The format of what a transform reads. None if its source is wrong, which is reported."""
    reference = transform.source.reference
    source, tool = draft.definitions.get(reference.node), draft.tool_of(reference.node)
    name, set_path = quote_name(reference.node), _advice_on_text_path(draft, reference)
    if transform.format:
        if set_path:
            draft.error(
                "invalid_reference", f"source: that is a record which holds the text; {set_path}", node
            )
        return transform.format

    fixes = filter(None, [advice("format", _format_for(transform.steps)), set_path])
    fix = f"to read its output, {', and '.join(fixes)}"
    if source is None:
        return None  # Another check reports a missing or malformed source.
    if not isinstance(source, Call):
        draft.error("transform_source_not_call", f"{name} has no artifact; {fix}", node)
    elif tool is None:
        draft.error("transform_undeclared_tool", f"have {name} call a tool in the catalogue", node)
    elif tool.returns != "artifact":
        message = f"{tool.name} returns {tool.returns}, not an artifact; {fix}"
        draft.error("transform_source_not_artifact", message, node)
    else:
        return tool.artifact_format
    return None


def _advice_on_text_path(draft: Draft, reference: Reference) -> str | None:
    """If a reference reads the whole item of a tool that returns text, say how to read the text itself."""
    tool, fields = draft.tool_of(reference.node), output_fields(draft, reference.node)
    if tool and tool.returns == "text" and fields and reference.path is None:
        return advice("source.$ref.path", fields[0].path)
    return None


def _format_for(steps: Iterable[Operation]) -> ArtifactFormat:
    """The format that a transform's verbs need its source to have."""
    verbs = (VERBS[step.name] for step in steps if step.name in VERBS)
    return next((verb.reads for verb in verbs if not verb.keeps_format), "text")


def _check_operations(
    draft: Draft, node: str, transform: Transform, artifact: ArtifactFormat | None, checks: LibraryChecks
) -> None:
    readable = {"text", _READABLE_AS[artifact]} if artifact else set(_READABLE_AS.values())
    for operation in transform.steps:
        verb = VERBS.get(operation.name)
        if verb is None or verb.reads not in readable:
            available = (name for name, other in VERBS.items() if other.reads in readable)
            message = (
                f"{quote_name(operation.name)} is not available at this step; use one of {choices(available)}"
            )
            needed = _format_for(transform.steps)
            if verb and verb.reads == needed and transform.format not in (None, needed):
                message += f", or {advice('format', needed)}"
            draft.error("transform_unknown_step", message, node)
            continue
        try:
            problem = checks.verb_arguments(msgspec.convert(operation.args, verb.arguments))
        except msgspec.ValidationError as error:
            problem = str(error)
        if problem:
            takes = choices(verb.arguments.__struct_encode_fields__)
            draft.error("transform_step_args", f"{operation.name} takes {takes}: {quote(problem)}", node)
        if not verb.keeps_format:
            readable = {"text", "json"}


def _check_constraints(draft: Draft, node: str, validate: Validate, checks: LibraryChecks) -> None:
    for path, constraint in islice(validate.fields.items(), MAX_FIELDS):
        problem = constraints.problem_with(constraint)
        if constraint.pattern and (error := checks.verb_arguments(Pattern(constraint.pattern))):
            problem = f"correct the `pattern`: {quote(error)}"
        if problem:
            draft.error("invalid_constraint", f"{dotted(('fields', path))}: {problem}", node)


def _check_predicate(draft: Draft, node: str, definition: Branch | Select, checks: LibraryChecks) -> None:
    cell = definition.evaluator
    if cell not in checks.cells:
        message = f"the {quote_name(cell)} cell is off; ask the operator to add it to {SETTING_PREFIX}CELLS"
        if checks.cells:
            message += f", or rewrite `evaluator` and `predicate` for one of {choices(checks.cells)}"
        draft.error("unwired_evaluator", message, node)
    elif cell == predicates.STRUCTURED:
        try:
            predicates.parse_cases(definition)
        except ValueError as error:
            draft.error("evaluator_error", str(error), node)
    elif not isinstance(definition.predicate, str) or not definition.predicate.strip():
        draft.error("evaluator_error", f"write the predicate as {cell} source text", node)
    elif problem := checks.scripts[cell](definition.predicate):
        draft.error("evaluator_error", f"correct the {cell} source: {quote(problem)}", node)
