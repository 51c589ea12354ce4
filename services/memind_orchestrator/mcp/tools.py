"""The tools that the MCP server offers to an agent, by tier."""

import re
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, NamedTuple
from uuid import uuid4

from msgspec import Meta, defstruct, structs

from memind_orchestrator.client import Client
from memind_orchestrator.mcp.guide import format_guide
from memind_orchestrator.mcp.submit import SubmitPlan, submit
from memind_schemas import commands
from memind_schemas.base import Request
from memind_schemas.fields import Count, Label
from memind_schemas.plan import ops, requests
from memind_schemas.plan.catalogue import GetCatalogue, Tool
from memind_schemas.plan.graph import Target

Tier = Literal["front", "write", "read"]

_SEARCH_RESULTS = 20


class AgentTool(NamedTuple):
    """One MCP tool: the type of its arguments, and the function that carries it out through the client."""

    tier: Tier
    description: str
    arguments: type[Request]
    perform: Callable[[Client, Any], Awaitable[object]]


class AuthorPlan(Request):
    plan_id: Label
    target: Target
    request: str


class RawPlan(Request):
    plan_id: Label
    revision: Count | None = None


class SearchTools(Request):
    query: Annotated[str, Meta(max_length=500)] = ""
    limit: Annotated[int, Meta(ge=1)] | None = None


class UnfreezePlan(Request):
    plan_id: Label
    digest: Label | None = None


def _command(tier: Tier, command: commands.Command[Any, Any], description: str) -> AgentTool:
    return AgentTool(
        tier, description, command.request, lambda client, request: client.send(command, request)
    )


def _edit(change: type[ops.Change], description: str) -> AgentTool:
    """Make a tool that applies one kind of change. It takes the plan's id and the change's fields."""
    own = [(each.name, each.type) for each in structs.fields(change)]
    fields: list[Any] = [("plan_id", Label), *own, ("expected_revision", Count | None, None)]

    def perform(client: Client, arguments: Any) -> Awaitable[object]:
        edit = ops.Edit(uuid4().hex, change(*(getattr(arguments, name) for name, _ in own)))
        return client.edit_plan(requests.EditPlan(arguments.plan_id, (edit,), arguments.expected_revision))

    arguments: Any = defstruct(f"{change.__name__}Arguments", fields, bases=(Request,))
    return AgentTool(
        "write",
        f"{description} Answers with the nodes touched, their neighbours and issues.",
        arguments,
        perform,
    )


async def _list_templates(client: Client, _: GetCatalogue) -> object:
    templates = (await client.get_catalogue()).templates
    return {
        "templates": [{"id": each.id, "summary": each.summary, "params": each.params} for each in templates]
    }


async def _describe_format(client: Client, _: GetCatalogue) -> object:
    return {"guide": format_guide()}


async def _search_tools(client: Client, request: SearchTools) -> object:
    tools = (await client.get_catalogue()).tools
    words = re.findall(r"[^\W_]+", request.query.casefold())

    def score(tool: Tool) -> int:
        name, description = tool.name.casefold(), tool.description.casefold()
        return sum(3 * (word in name) + (word in description) for word in words)

    matches = sorted(filter(score, tools), key=score, reverse=True) if words else list(tools)
    shown = matches[: request.limit or (_SEARCH_RESULTS if words else None)]
    return {
        "tools": shown,
        "otherTools": sorted({tool.name for tool in tools} - {tool.name for tool in shown}),
    }


async def _unfreeze(client: Client, request: UnfreezePlan) -> object:
    digest = request.digest or (await client.get_plan(request.plan_id)).digest
    return await client.unfreeze_plan(request.plan_id, digest)


async def _author(client: Client, request: AuthorPlan) -> object:
    return await client.create_plan(requests.CreatePlan(request.plan_id, request.target, request.request))


async def _prose(client: Client, request: requests.ValidatePlan) -> object:
    document = await client.get_plan(request.plan_id, audience="model")
    page = await client.send(commands.PLAN_REVIEWS, requests.ListPlanReviews(request.plan_id))
    return {
        "digest": document.digest,
        "prose": document.prose,
        "reviewReason": document.review_reason,
        "reviews": page.reviews,
    }


async def _raw(client: Client, request: RawPlan) -> object:
    return (await client.get_plan(request.plan_id, revision=request.revision)).content


_FREEZE = "A plan with errors stays editable, and the answer lists every one with its fix."

TOOLS: dict[str, AgentTool] = {
    "list_templates": AgentTool(
        "front", "The templates that a plan can start from.", GetCatalogue, _list_templates
    ),
    "list_options": _command(
        "front",
        commands.PLAN_OPTIONS,
        "The tenants, workspaces, executors, models and cells that a plan may name.",
    ),
    "instantiate_plan": _command(
        "front", commands.INSTANTIATE_PLAN, "Create an editable plan from a template."
    ),
    "author_plan": AgentTool(
        "front", "Create an empty plan for a request, given word for word.", AuthorPlan, _author
    ),
    "describe_format": AgentTool(
        "write",
        "How to write a plan: the rules, each kind of node, and an example.",
        GetCatalogue,
        _describe_format,
    ),
    "create_plan": _command("write", commands.CREATE_PLAN, "Create a plan, empty or whole."),
    "add_node": _edit(ops.AddNode, "Add a node, or replace the one with its id."),
    "set_node_config": _edit(ops.SetNodeDefinition, "Replace a node's definition."),
    "set_node_field": _edit(ops.SetNodeField, "Set one dotted path in a node's definition."),
    "set_node_phase": _edit(ops.SetNodePhase, "Put a node under a heading; null clears it."),
    "connect_nodes": _edit(ops.AddEdge, "Add an edge."),
    "remove_node": _edit(ops.RemoveNode, "Remove a node and its edges."),
    "disconnect_edge": _edit(ops.RemoveEdge, "Remove an edge."),
    "set_bounds": _edit(ops.SetBounds, "Set the plan's bounds."),
    "set_target": _edit(ops.SetTarget, "Set the tenant, the workspace and the model."),
    "clone_plan": _command(
        "write", commands.CLONE_PLAN, "Copy a plan into a new, editable one, to run it again."
    ),
    "freeze_plan": _command("write", commands.FREEZE_PLAN, f"Make a plan reviewable. {_FREEZE}"),
    "unfreeze_plan": AgentTool(
        "write", "Make a plan editable again, dropping any approval.", UnfreezePlan, _unfreeze
    ),
    "submit_plan": AgentTool(
        "write",
        "Freeze a plan for a person to approve. Send the whole plan, with the request that you were given, word "
        "for word. Sent again with the same planId and request, it replaces the plan, unless that is approved. "
        f"With only planId, it freezes the plan as it is. {_FREEZE}",
        SubmitPlan,
        submit,
    ),
    "list_callable_tools": AgentTool(
        "read",
        f"The tools that a call node may name. With a query, the {_SEARCH_RESULTS} whose names and descriptions "
        "best match any of its words, and only the names of the others.",
        SearchTools,
        _search_tools,
    ),
    "get_plan": AgentTool(
        "read", "A plan in prose, with its latest reviews and their reasons.", requests.ValidatePlan, _prose
    ),
    "validate_plan": _command("read", commands.VALIDATE_PLAN, "Every issue that a freeze would report."),
    "plan_status": _command(
        "read", commands.PLAN_STATUS, "A plan's state, its review, and how far its run has come."
    ),
    "plan_results": _command(
        "read", commands.PLAN_RESULTS, "What each node of a plan's run gave, a page at a time."
    ),
    "plan_outline": _command("read", commands.OUTLINE_PLAN, "One line for each node, by phase."),
    "plan_read": _command("read", commands.READ_PLAN, "The node, or else the phase, of this name."),
    "raw_plan": AgentTool("read", "A plan as JSON, at any revision.", RawPlan, _raw),
    "raw_diff": _command("read", commands.DIFF_PLAN, "The net change between two revisions."),
    "raw_ops": _command("read", commands.PLAN_OPS, "The ops that follow a revision, a page at a time."),
}
