"""Checks each call node against its tool's definition in the catalogue."""

from msgspec import to_builtins
from msgspec.structs import replace

from memind_domain.plan import authority
from memind_domain.plan.freeze.draft import Draft, LibraryChecks, advice, dotted
from memind_domain.plan.paths import within
from memind_domain.plan.quoting import choices, quote, quote_name
from memind_domain.plan.references import computed_locations, is_computed, path_of, with_placeholder
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.definitions import Call

_UNKNOWN = "\0"
"""In a scope, stands for what only the run will know. No value in a plan can hold this character."""


def check_call(draft: Draft, node: str, call: Call, checks: LibraryChecks) -> None:
    tool = draft.tools.get(call.tool)
    _check_interruption_policy(draft, node, call, tool)
    if is_computed(call.args) and not draft.is_legacy:
        draft.error(
            "invalid_reference", "args: name each argument, and give the reference as its value", node
        )
    if tool is None:
        fix = (
            f"use one of {choices(draft.tools)}"
            if draft.tools
            else "it is empty, so ask the operator for tools"
        )
        draft.error("unknown_tool", f"{quote_name(call.tool)} is not in the catalogue; {fix}", node)
        return
    for location, problem in checks.arguments(tool.arguments, call.args):
        draft.error("invalid_arguments", f"{dotted(('args', *location))}: {quote(problem)}", node)
        if draft.has_too_many_issues:
            return
    _check_declassifies(draft, node, call, tool)
    _check_outputs(draft, node, call, tool)
    _check_authority(draft, node, call, tool)


def _check_interruption_policy(draft: Draft, node: str, call: Call, tool: Tool | None) -> None:
    may_repeat = tool is not None and tool.replay_safe
    set_replay_safe, set_halt = advice("replaySafe", may_repeat), advice("onIndeterminate", "halt")
    if call.on_indeterminate == "retry" and not may_repeat:
        set_replay_safe += f", and {set_halt}"
    if call.replay_safe is None:
        draft.error(
            "missing_replay_safe", f"say whether repeating the call is harmless: {set_replay_safe}", node
        )
    elif call.replay_safe and tool and not may_repeat:
        message = f"{tool.name} is not replay-safe in the catalogue; {set_replay_safe}"
        draft.error("replay_safe_not_granted", message, node)
    if call.on_indeterminate is None:
        fix = advice("onIndeterminate", "retry") if call.replay_safe and may_repeat else set_halt
        message = f'say what happens if its worker dies mid-call: {fix}, or to "skip" to go on without it'
        draft.error("missing_on_indeterminate", message, node)
    elif call.on_indeterminate == "retry" and call.replay_safe is False:
        fix = f"its tool is, so {set_replay_safe}" if may_repeat else set_halt
        draft.error("retry_unsafe_repeat", f"only a replay-safe call is retried; {fix}", node)
    if call.retry and tool and (call.replay_safe is False or not may_repeat):
        fix = f"its tool is, so {set_replay_safe}" if may_repeat else advice("retry", None)
        draft.error("retry_unsafe_repeat", f"only a replay-safe call can have `retry`; {fix}", node)


def _check_declassifies(draft: Draft, node: str, call: Call, tool: Tool) -> None:
    if extra := set(call.declassifies) - set(tool.declassifies):
        message = (
            f"{tool.name} may not declassify {choices(extra)}; {advice('declassifies', tool.declassifies)}"
        )
        draft.error("declassification_not_granted", message, node)


def _check_outputs(draft: Draft, node: str, call: Call, tool: Tool) -> None:
    if call.for_each and tool.returns == "artifact":
        message = f"{tool.name} returns an artifact, and a node can keep only one; remove `forEach`"
        draft.error("invalid_definition", message, node)
    if tool.returns not in ("text", "json"):
        if call.output:
            message = f"{tool.name} returns {tool.returns}, which has no fields; {advice('output', [])}"
            draft.error("media_feeds_fields", message, node)
    elif tool.outputs:
        offered = {field.path: field.type for field in tool.outputs}
        for field in call.output:
            if offered.get(field.path) == field.type or any(
                kind == "json" and within(field.path, path) for path, kind in offered.items()
            ):
                continue
            outputs = ", ".join(f"{quote_name(path)} ({kind})" for path, kind in offered.items())
            message = f"{tool.name} has no {field.type} {quote_name(field.path)}; declare any of {outputs}"
            draft.error("output_not_in_catalogue", message, node)


def _needs(draft: Draft, node: str, call: Call, tool: Tool) -> list[Claim]:
    """The tool's claims, filled in from the call's arguments. One that cannot be filled in is reported."""
    needs, args = [], with_placeholder(call.args, _UNKNOWN)
    computed = [path_of(location) for location in computed_locations(call.args)]
    for need in tool.authority:
        if bound := authority.bind(need, args):
            needs += bound
        elif any(within(name, path) for name in authority.scope_arguments(need) for path in computed):
            needs.append(replace(need, scope=need.scope.partition("{")[0] + _UNKNOWN))
        else:
            message = (
                f"the tool needs {authority.describe(need)}; give those arguments as {authority.SCOPE_VALUES}"
            )
            draft.error("missing_authority", message, node)
    # A legacy plan's claims were compared with a computed scope only just before dispatch.
    return [need for need in needs if not (draft.is_legacy and _UNKNOWN in need.scope)]


def _check_authority(draft: Draft, node: str, call: Call, tool: Tool) -> None:
    needs = _needs(draft, node, call, tool)
    missing = [
        _narrowest(need) for need in needs if not any(_may_cover(each, need) for each in call.authority)
    ]
    unneeded = [
        claim
        for claim in call.authority
        if not any(authority.same_permission(claim, need) for need in tool.authority)
    ]
    if not (missing or unneeded):
        return
    useful = [claim for claim in call.authority if any(_may_cover(claim, need) for need in needs)]
    fix = advice("authority", to_builtins(list(dict.fromkeys([*useful, *missing]))))
    if missing:
        if any(claim.scope == "*" for claim in missing):
            fix += ", or to a narrower prefix before the * if the values allow"
        draft.error("missing_authority", f"no claim covers {authority.describe(missing[0])}; {fix}", node)
    if unneeded:
        draft.error(
            "unneeded_authority", f"{tool.name} does not need {authority.describe(unneeded[0])}; {fix}", node
        )


def _narrowest(need: Claim) -> Claim:
    """The narrowest claim that covers a need, whatever its references turn out to be."""
    prefix, unknown, _ = need.scope.partition(_UNKNOWN)
    return replace(need, scope=prefix + "*") if unknown else need


def _may_cover(claim: Claim, need: Claim) -> bool:
    """Whether a claim covers a need for some values of its references."""
    prefix, unknown, _ = need.scope.partition(_UNKNOWN)
    if not unknown:
        return authority.covers(claim, need)
    if authority.scope_arguments(claim):
        return False  # The author copied the catalogue's `{name}`, which a plan does not fill in.
    is_narrower = authority.same_permission(claim, need) and claim.scope.startswith(prefix)
    return is_narrower or authority.covers(claim, replace(need, scope=prefix))
