"""A large plan of the usual shape, for the console's tests and benchmark."""

from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import Tool, UpdateCatalogue
from memind_schemas.plan.graph import Edge, Node, Target
from memind_schemas.plan.requests import CreatePlan

_PATH = {"type": "object", "properties": {"path": {"type": "string"}}}
CATALOGUE = UpdateCatalogue(
    (
        Tool("site.read_page", arguments=_PATH, authority=(Claim("files", "{path}", "read"),)),
        Tool("site.write_page", arguments=_PATH, authority=(Claim("files", "{path}", "update"),)),
        Tool("cdn.purge_everything"),
    )
)
_STAGES = (
    ("read_source", "read"),
    ("translate_and_proofread", "update"),
    ("publish_translation_to_site", "update"),
)


def _call(name: str, tool: str, **more: object) -> Node:
    return Node(name, "call", {"tool": tool, "replaySafe": False, "onIndeterminate": "halt", **more})


def translations(plan_id: str, size: int, routes: int) -> CreatePlan:
    """A plan of `size` nodes: parallel routes of calls, in which a failed write goes to one shared handler."""
    nodes, edges = [Node("start", "entry"), _call("purge_cache", "cdn.purge_everything")], []
    for number in range(size - len(nodes)):
        (stage, verb), path = _STAGES[number // routes % len(_STAGES)], f"pages/{number % routes}.md"
        name, claim = f"{stage}_{number}", {"capability": "files", "scope": "pages/*", "verb": verb}
        tool = "site.read_page" if verb == "read" else "site.write_page"
        edges.append(Edge(f"e{number}", nodes[-routes].id if number >= routes else "start", name))
        if verb == "update":
            edges.append(Edge(f"failed{number}", name, "purge_cache", "error"))
        nodes.append(_call(name, tool, args={"path": path}, authority=[claim]))
    request = "Translate the release notes, and publish them on the site."
    return CreatePlan(plan_id, Target("acme", "docs-site"), request, tuple(nodes), tuple(edges))
