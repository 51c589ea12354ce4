"""Works out the authority that a call needs, and whether the call's claims cover it."""

import re
from collections.abc import Callable, Iterable
from typing import get_args
from urllib.parse import unquote

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from memind_domain.plan.paths import lookup
from memind_domain.plan.quoting import quote
from memind_schemas.plan.authority import Claim, Verb
from memind_schemas.plan.catalogue import Tool, ToolSandbox
from memind_schemas.plan.content import Content
from memind_schemas.plan.definitions import Agent, Call, Definition
from memind_schemas.plan.steps import CallAuthority, NodeFailure
from memind_schemas.plan.values import JsonObject

SCOPE_VALUES = "text or whole numbers, or one list of them that is not empty"
_ARGUMENT = re.compile(r"\{([^{}]+)\}")
_PARENT_SEGMENT = re.compile(r"(^|[/\\:])\.\.($|[/\\])")
_EVERY_FILE = tuple(Claim("files", "*", verb) for verb in get_args(Verb))


def claims_of(definition: Definition) -> tuple[Claim, ...]:
    """What approving a node grants. Nothing narrows what a coding agent does to the workspace's files."""
    if isinstance(definition, Agent):
        return _EVERY_FILE
    return definition.authority if isinstance(definition, Call) else ()


def sandbox_of(agent: Agent) -> ToolSandbox | UnsetType:
    """The loosest sandbox in which a coding agent may run. Unset if it needs none."""
    return ToolSandbox(agent.network, agent.writable_git) if agent.sandbox else UNSET


def scope_arguments(need: Claim) -> list[str]:
    """The names of the `{argument}` placeholders in a claim's scope."""
    return _ARGUMENT.findall(need.scope)


def bind(need: Claim, args: JsonObject) -> list[Claim]:
    """Fill a scope's placeholders from `args`. A list gives a claim for each of its items.

    The result is empty unless each value is text or a whole number, or, for at most one placeholder, a list of them.
    So an empty list, which many tools take to mean everything, cannot be approved.
    """
    values = {path: lookup(args, path) for path in scope_arguments(need)}
    listed = next((path for path, value in values.items() if isinstance(value, list)), None)
    fillings = [values] if listed is None else [values | {listed: item} for item in values[listed]]
    if any(type(value) not in (str, int) for filling in fillings for value in filling.values()):
        return []
    return [_filled(need, filling) for filling in fillings]


def _filled(need: Claim, values: JsonObject) -> Claim:
    return Claim(need.capability, _ARGUMENT.sub(lambda name: str(values[name[1]]), need.scope), need.verb)


def same_permission(one: Claim, other: Claim) -> bool:
    """Whether two claims have the same capability and verb, whatever their scopes."""
    return one.capability == other.capability and one.verb == other.verb


def covers(claim: Claim, need: Claim) -> bool:
    if not same_permission(claim, need):
        return False
    if claim.scope == need.scope:
        return True
    # `docs/../secrets` begins with `docs/`, but is not in it.
    escapes = _PARENT_SEGMENT.search(unquote(need.scope))
    return claim.scope.endswith("*") and need.scope.startswith(claim.scope[:-1]) and not escapes


def check_authority(tool: Tool, args: JsonObject, approved: Iterable[Claim]) -> None:
    """Fail the node unless the approved claims cover the call's resolved arguments. Runs just before dispatch."""
    for need in tool.authority:
        bound = bind(need, args)
        if not bound:
            message = f"the arguments in the scope {quote(need.scope)} must be {SCOPE_VALUES}"
            raise NodeFailure("outside_authority", message)
        for each in bound:
            if not any(covers(claim, each) for claim in approved):
                raise NodeFailure("outside_authority", f"{describe(each)} was not approved for this call")


def check_links(authority: CallAuthority, args: JsonObject, follow: Callable[[str], str | None]) -> None:
    """Fail the node unless the approved claims also cover where each scope leads, if `follow` finds a link in it."""
    for need in (each for unbound in authority.needs for each in bind(unbound, args)):
        target = follow(need.scope)
        if target and not any(covers(claim, replace(need, scope=target)) for claim in authority.approved):
            message = f"{describe(need)} leads through a link to {quote(target)}, which was not approved"
            raise NodeFailure("outside_authority", message)


def unknown_effects(content: Content) -> tuple[str, ...]:
    """The tools that a plan calls which declare no authority. No claim bounds what they do."""
    return tuple(tool.name for tool in content.tools if not tool.authority)


def describe(claim: Claim) -> str:
    return f"{claim.verb} {claim.capability} {quote(claim.scope)}"
