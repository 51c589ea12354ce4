"""The operator's catalogue: the tools that plans may call, and the templates they may start from."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType, field

from memind_schemas.base import Event, Record, Request
from memind_schemas.fields import Label
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.definitions import Field, Network
from memind_schemas.plan.graph import Bounds, Edge, Node
from memind_schemas.plan.values import JsonObject
from memind_schemas.plan.verbs import ArtifactFormat

Returns = Literal["text", "json", "bytes", "media", "artifact"]
DEFAULT_TOOL_TIMEOUT_MS = 60_000
MAX_TOOL_NAME_LENGTH = 120
"""Short enough that `tool:NAME` is a valid executor name."""


class ToolSandbox(Request):
    """The sandbox in which a tool or an agent runs. It sees the plan's workspace, and no other."""

    network: Network = False
    """Whether it may reach any host, or else the hosts that it may reach."""
    writable_git: bool = False
    """It may commit, and change branches and the index. A tool can never change git's hooks or configuration."""


def is_as_confined(actual: ToolSandbox | UnsetType, approved: ToolSandbox | UnsetType) -> bool:
    """Whether `actual` allows nothing that `approved` does not."""
    if approved is UNSET or actual is UNSET:
        return approved is UNSET
    if actual.writable_git and not approved.writable_git:
        return False
    if approved.network is True or actual.network is True:
        return approved.network is True
    return set(actual.network or ()) <= set(approved.network or ())


class Tool(Request):
    """A tool's definition in the catalogue. Only the operator sets it; a plan cannot override it."""

    name: Label
    description: str = ""
    arguments: JsonObject = field(default_factory=lambda: {"type": "object"})
    """A JSON Schema."""
    returns: Returns = "text"
    artifact_format: ArtifactFormat = "text"
    outputs: tuple[Field, ...] = ()
    authority: tuple[Claim, ...] = ()
    replay_safe: bool = False
    declassifies: tuple[str, ...] = ()
    untrusted: bool = False
    """Its results may come from an untrusted source, so they are tainted."""
    timeout_ms: Annotated[int, Meta(ge=1, le=86_400_000)] = DEFAULT_TOOL_TIMEOUT_MS
    sandbox: ToolSandbox | UnsetType = UNSET
    """A worker that confines the tool less than this refuses the call. Absent if no sandbox is required."""


class Template(Request):
    """A graph with parameters, each written `{"$param": "path"}`."""

    id: Label
    summary: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...] = ()
    params: tuple[Field, ...] = ()
    safe: tuple[str, ...] = ()
    """The bounded parameters that may reach a call without being declassified."""
    bounds: Bounds | None = None


class UpdateCatalogue(Request):
    """Add, replace and remove entries by name, all at once."""

    tools: tuple[Tool, ...] = ()
    templates: tuple[Template, ...] = ()
    remove_tools: tuple[Label, ...] = ()
    remove_templates: tuple[Label, ...] = ()


class GetCatalogue(Request):
    pass


class CatalogueSnapshot(Record):
    tools: tuple[Tool, ...]
    templates: tuple[Template, ...]
    revision: int
    position: int


class CatalogueUpdated(Event):
    TYPE = "plan_catalogue_updated"

    update: UpdateCatalogue
