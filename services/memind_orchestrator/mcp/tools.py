"""The tools that the MCP server offers to an agent, by tier."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from msgspec import defstruct, structs

from memind_orchestrator.client import Client
from memind_schemas import commands
from memind_schemas.base import Request
from memind_schemas.fields import Count, Label
from memind_schemas.plan import ops, requests
from memind_schemas.plan.catalogue import GetCatalogue
from memind_schemas.plan.graph import Target

Tier = Literal["front", "write", "read"]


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


async def _list_callable(client: Client, _: GetCatalogue) -> object:
    return {"tools": (await client.get_catalogue()).tools}


async def _author(client: Client, request: AuthorPlan) -> object:
    return await client.create_plan(requests.CreatePlan(request.plan_id, request.target, request.request))


async def _prose(client: Client, request: requests.ValidatePlan) -> object:
    document = await client.get_plan(request.plan_id, audience="model")
    return {"digest": document.digest, "prose": document.prose, "reviewReason": document.review_reason}


async def _raw(client: Client, request: RawPlan) -> object:
    return (await client.get_plan(request.plan_id, revision=request.revision)).content


_FREEZE = "A plan with errors stays editable, and the answer lists every one with its fix."

TOOLS: dict[str, AgentTool] = {
    "list_templates": AgentTool(
        "front", "The templates that a plan can start from.", GetCatalogue, _list_templates
    ),
    "instantiate_plan": _command(
        "front", commands.INSTANTIATE_PLAN, "Create an editable plan from a template."
    ),
    "author_plan": AgentTool(
        "front", "Create an empty plan for a request, given word for word.", AuthorPlan, _author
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
    "unfreeze_plan": _command(
        "write", commands.UNFREEZE_PLAN, "Make a plan editable again, dropping any approval."
    ),
    "submit_plan": _command(
        "write", commands.FREEZE_PLAN, f"Freeze a plan for a person to approve. {_FREEZE}"
    ),
    "list_callable_tools": AgentTool(
        "read", "The tools that a call node may name.", GetCatalogue, _list_callable
    ),
    "get_plan": AgentTool(
        "read", "A plan in prose, with its reviewer's last remark.", requests.ValidatePlan, _prose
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
