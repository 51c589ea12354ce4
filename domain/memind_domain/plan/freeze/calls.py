"""Checks each call node against its tool's definition in the catalogue."""

from memind_domain.plan import authority
from memind_domain.plan.freeze.draft import Draft, LibraryChecks, dotted
from memind_domain.plan.paths import within
from memind_domain.plan.quoting import choices, quote, quote_name
from memind_domain.plan.references import computed_locations, is_computed
from memind_schemas.plan.catalogue import Tool
from memind_schemas.plan.definitions import Call


def check_call(draft: Draft, node: str, call: Call, checks: LibraryChecks) -> None:
    _check_interruption_policy(draft, node, call)
    if is_computed(call.args) and not draft.is_legacy:
        draft.error(
            "invalid_reference", "args: name each argument, and give the reference as its value", node
        )
    tool = draft.tools.get(call.tool)
    if tool is None:
        message = f"{quote_name(call.tool)} is not in the catalogue; use one of {choices(draft.tools)}"
        draft.error("unknown_tool", message, node)
        return
    for location, problem in checks.arguments(tool.arguments, call.args):
        draft.error("invalid_arguments", f"{dotted(('args', *location))}: {quote(problem)}", node)
        if draft.has_too_many_issues:
            return
    _check_grants(draft, node, call, tool)
    _check_outputs(draft, node, call, tool)
    _check_authority(draft, node, call, tool)


def _check_interruption_policy(draft: Draft, node: str, call: Call) -> None:
    if call.replay_safe is None:
        draft.error("missing_replay_safe", "set replaySafe: true if repeating the call is harmless", node)
    if call.on_indeterminate is None:
        message = "set onIndeterminate to retry, halt or skip: what happens if its worker dies mid-call"
        draft.error("missing_on_indeterminate", message, node)
    if call.on_indeterminate == "retry" and call.replay_safe is False:
        draft.error("retry_unsafe_repeat", "it is not replay-safe; set onIndeterminate to halt or skip", node)


def _check_grants(draft: Draft, node: str, call: Call, tool: Tool) -> None:
    if call.replay_safe and not tool.replay_safe:
        message = f"{tool.name} is not replay-safe in the catalogue; set replaySafe to false"
        draft.error("replay_safe_not_granted", message, node)
    if extra := set(call.declassifies) - set(tool.declassifies):
        message = (
            f"remove {choices(extra)} from declassifies; {tool.name} may name {choices(tool.declassifies)}"
        )
        draft.error("declassification_not_granted", message, node)


def _check_outputs(draft: Draft, node: str, call: Call, tool: Tool) -> None:
    if tool.returns not in ("text", "json"):
        if call.output:
            message = f"{tool.name} returns {tool.returns}, which has no fields; remove `output`"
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


def _check_authority(draft: Draft, node: str, call: Call, tool: Tool) -> None:
    for claim in call.authority:
        if not any(authority.same_permission(claim, need) for need in tool.authority):
            message = f"{tool.name} does not need {authority.describe(claim)}; remove the claim"
            draft.error("unneeded_authority", message, node)

    unresolved = [".".join(map(str, location)) for location in computed_locations(call.args)]
    for need in tool.authority:
        if bound := authority.bind(need, call.args):
            if not any(authority.covers(claim, bound) for claim in call.authority):
                draft.error("missing_authority", f"add the claim {authority.describe(bound)}", node)
        elif not any(within(name, path) for name in authority.scope_arguments(need) for path in unresolved):
            message = (
                f"the tool needs {authority.describe(need)}; give those arguments as text or whole numbers"
            )
            draft.error("missing_authority", message, node)
        elif not any(authority.same_permission(claim, need) for claim in call.authority):
            message = f"add a claim that covers {authority.describe(need)}; a scope may end in *"
            draft.error("missing_authority", message, node)
