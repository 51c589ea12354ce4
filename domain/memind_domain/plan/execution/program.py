"""A frozen plan, parsed once for its run."""

import msgspec

from memind_domain.plan.predicates import STRUCTURED
from memind_domain.plan.topology import Topology
from memind_schemas.codec import encode
from memind_schemas.plan.content import Content
from memind_schemas.plan.definitions import (
    DEFINITIONS,
    Agent,
    Branch,
    Call,
    Definition,
    ForEach,
    Reason,
    Select,
    Transform,
    Validate,
)
from memind_schemas.plan.steps import (
    CELL_PREFIX,
    REASON_EXECUTOR,
    TOOL_PREFIX,
    TRANSFORM_EXECUTOR,
    VALIDATE_EXECUTOR,
)


class Program:
    """A frozen plan's content, with the typed definitions and lookup tables that its execution needs."""

    def __init__(self, content: Content) -> None:
        graph = content.graph
        self.content = content
        self.bounds = graph.bounds
        self.topology = Topology(graph.nodes, graph.edges)
        self.tools = {tool.name: tool for tool in content.tools}
        self.definitions: dict[str, Definition] = {
            node.id: msgspec.convert(node.definition, DEFINITIONS[node.kind]) for node in graph.nodes
        }
        self.sizes = {node.id: len(encode(node.definition)) for node in graph.nodes}
        self.executors = {
            node: name for node, each in self.definitions.items() if (name := _executor_of(each))
        }
        self.agents = {node: each for node, each in self.definitions.items() if isinstance(each, Agent)}
        self.forks = {node.id: self.topology.fork_of(node.id) for node in graph.nodes if node.kind == "join"}

    def loop_of(self, node: str, item: int | None) -> ForEach | None:
        """The `forEach` that a frame of this node starts. None for one of its items, which is an ordinary call."""
        definition = self.definitions[node]
        return definition.for_each if isinstance(definition, Call) and item is None else None

    def call_of(self, node: str, item: int | None) -> Call | None:
        """The call that a frame of this node makes. A loop's own frame makes none."""
        definition = self.definitions[node]
        return definition if isinstance(definition, Call) and not self.loop_of(node, item) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.content == other.content


def _executor_of(definition: Definition) -> str | None:
    """The executor that a worker must offer to be sent this node's steps. None if the engine evaluates it."""
    match definition:
        case Call():
            return TOOL_PREFIX + definition.tool
        case Agent():
            return definition.executor
        case Reason():
            return REASON_EXECUTOR
        case Transform():
            return TRANSFORM_EXECUTOR
        case Validate():
            return VALIDATE_EXECUTOR
        case Branch() | Select() if definition.evaluator != STRUCTURED:
            return CELL_PREFIX + definition.evaluator
    return None
