"""Sums up what approving a plan allows: its unknown effects, its claims, and the limits on its calls."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec import UNSET, UnsetType

from memind_domain.plan import constraints
from memind_domain.plan.authority import sandbox_of, unknown_effects
from memind_domain.plan.freeze.validation import Validation
from memind_domain.plan.quoting import quote, quote_name
from memind_domain.plan.views.descriptions import (
    AGENT_AUTHORITY,
    MAY_CHANGE_TESTS,
    describe_agent_limits,
    describe_agent_sandbox,
    describe_duration,
    describe_sandbox,
)
from memind_domain.plan.views.order import running_order
from memind_schemas.plan.catalogue import Tool, ToolSandbox
from memind_schemas.plan.definitions import Agent, Call, Definition, Validate, Wait
from memind_schemas.plan.replies import Limit


def describe_grants(validation: Validation) -> Iterator[str]:
    unknown, claims = unknown_effects(validation.content), validation.authority_set
    yield "Approving this plan grants" + (":" if unknown or claims else " no authority, as it calls no tool.")
    if unknown:
        yield "   UNKNOWN EFFECTS: these tools declare no authority, and may change or delete anything they reach"
        yield from (f"      {quote_name(name)}" for name in unknown)
    for capability, group in groupby(claims, key=lambda claim: claim.capability):
        yield f"   {capability}"
        yield from (f"      {claim.verb} {quote(claim.scope)}" for claim in group)
    if found := limits(validation):
        yield "Limits:"
        for limit in found:
            place = f"step {quote_name(limit.node)}: " if limit.node else ""
            yield f"   {'WARNING: ' if limit.warning else ''}{place}{limit.text}"


def limits(validation: Validation) -> tuple[Limit, ...]:
    """What bounds the plan's tools and steps, with the warnings first."""
    found = (*_of_tools(validation.content.tools), *_of_steps(validation))
    return tuple(sorted(found, key=lambda limit: not limit.warning))


def _of_tools(tools: Iterable[Tool]) -> Iterator[Limit]:
    """One limit for each kind of confinement, which names its tools."""
    names: dict[tuple[str, bool], list[str]] = {}
    for tool in tools:
        kind = describe_sandbox(tool.sandbox), _is_loose(tool.sandbox)
        names.setdefault(kind, []).append(quote_name(tool.name))
    for (text, is_loose), confined in names.items():
        yield Limit(f"{', '.join(confined)}: {text}", warning=is_loose)


def _is_loose(sandbox: ToolSandbox | UnsetType) -> bool:
    return sandbox is UNSET or sandbox.network is True or sandbox.writable_git


def _of_steps(validation: Validation) -> Iterator[Limit]:
    draft = validation.draft
    for node in running_order(draft.topology):
        yield from _of_step(node, draft.definitions.get(node), draft.topology.executions[node])


def _of_step(node: str, definition: Definition | None, routes: int) -> Iterator[Limit]:
    text = f"Runs up to {routes} times, once for each route that reaches it."
    repeats = [Limit(text, node)] if routes > 1 else []
    match definition:
        case Validate():
            for path, constraint in sorted(definition.fields.items()):
                text = f"Passes {quote_name(path)} on only if it is {constraints.describe(constraint)}."
                yield Limit(text, node)
        case Agent():
            text = f"Runs the coding agent {quote_name(definition.executor)}. {AGENT_AUTHORITY}"
            yield Limit(text, node, warning=True)
            yield Limit(describe_agent_sandbox(definition), node, warning=_is_loose(sandbox_of(definition)))
            if definition.allow_test_changes:
                yield Limit(MAY_CHANGE_TESTS, node, warning=True)
            yield Limit(describe_agent_limits(definition), node)
            yield from repeats
        case Call():
            yield from repeats
            if for_each := definition.for_each:
                yield Limit(f"Makes up to {for_each.max_items} calls, one for each element of a list.", node)
            if retry := definition.retry:
                yield Limit(f"Tries a call that fails up to {retry.max_attempts} times in all.", node)
        case Wait():
            yield Limit(f"Waits for {describe_duration(definition.duration_ms)}.", node)
