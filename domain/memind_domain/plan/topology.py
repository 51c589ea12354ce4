"""Graph analysis for a plan: order, reachability, cycles, ancestors and dominators."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from memind_schemas.plan.graph import Edge, Node


class Topology:
    """The structure of a plan's graph, computed once.

    Back edges, which close a cycle, are listed and otherwise ignored, so that the rest of an invalid plan can
    still be checked. Routes are counted and never listed, because there can be exponentially many. Sets of
    nodes are bitmasks, with one bit for each node in topological order.
    """

    def __init__(self, nodes: Sequence[Node], edges: Sequence[Edge]) -> None:
        self.nodes = {node.id: node for node in nodes}
        self.entries = [node.id for node in nodes if node.kind == "entry"]
        self.outgoing: dict[str, list[Edge]] = {name: [] for name in self.nodes}
        for edge in edges:
            self.outgoing[edge.source].append(edge)

        self.back_edges: list[Edge] = []
        self.depth_first: list[str] = []
        self._finished: dict[str, bool] = {}
        self.order: list[str] = []
        for name in self.entries:
            self._explore(name)
        self.reachable = frozenset(self.depth_first)
        for name in self.nodes:
            self._explore(name)
        self.order.reverse()

        back_edge_ids = {edge.id for edge in self.back_edges}
        self.incoming: dict[str, list[Edge]] = {name: [] for name in self.nodes}
        """By node, the edges from reachable nodes, without back edges."""
        for edge in edges:
            if edge.source in self.reachable and edge.id not in back_edge_ids:
                self.incoming[edge.to].append(edge)

        self.executions: dict[str, int] = {}
        """By node, how many times it can run, if every edge fires. The arms of a join count as one."""
        self._bit = {name: 1 << index for index, name in enumerate(self.order)}
        self._ancestors: dict[str, int] = {}
        self._dominators: dict[str, int] = {}
        for name in self.order:
            self._analyse(name)
        self._successors: defaultdict[tuple[str, bool], int] = defaultdict(int)
        """By node, and by whether the edge is an `error` edge."""
        for edge in edges:
            self._successors[edge.source, edge.handle == "error"] |= self._bit[edge.to]
        self._runs_once: dict[str, bool] = {}

    def _explore(self, root: str) -> None:
        if root in self._finished:
            return
        stack = [self._enter(root)]
        while stack:
            name, remaining = stack[-1]
            for edge in remaining:
                if edge.to not in self._finished:
                    stack.append(self._enter(edge.to))
                    break
                if not self._finished[edge.to]:
                    self.back_edges.append(edge)
            else:
                stack.pop()
                self._finished[name] = True
                self.order.append(name)

    def _enter(self, name: str) -> tuple[str, Iterator[Edge]]:
        self._finished[name] = False
        self.depth_first.append(name)
        return name, iter(self.outgoing[name])

    def _analyse(self, name: str) -> None:
        ancestors, executions = 0, 0
        dominators = -1 if self.incoming[name] else 0
        for edge in self.incoming[name]:
            ancestors |= self._ancestors[edge.source] | self._bit[edge.source]
            dominators &= self._dominators[edge.source] | self._bit[edge.source]
            executions += self.executions[edge.source]
        self._ancestors[name], self._dominators[name] = ancestors, dominators
        if self.nodes[name].kind == "join" and (fork := self.fork_of(name)):
            executions = self.executions[fork]
        self.executions[name] = executions or 1

    def _members(self, bits: int) -> Iterator[str]:
        """The nodes in a bitmask, in reverse topological order."""
        while bits:
            name = self.order[bits.bit_length() - 1]
            bits ^= self._bit[name]
            yield name

    def precedes(self, earlier: str, later: str) -> bool:
        return bool(self._ancestors[later] & self._bit[earlier])

    def leads_to(self, earlier: str, later: str, *, on_error: bool) -> bool:
        """Whether a route to `later` leaves `earlier` by an `error` edge, or else by an edge of another handle."""
        return bool(self._successors[earlier, on_error] & (self._ancestors[later] | self._bit[later]))

    def runs_once(self, name: str) -> bool:
        """Whether a node runs at most once. It may be on several routes, if no two of them can both be taken."""
        if name not in self._runs_once:
            self._runs_once[name] = self.executions[name] == 1 or self._most_runs(name) <= 1
        return self._runs_once[name]

    def _most_runs(self, target: str) -> int:
        """Walk back from `target`, finding for each ancestor the most runs of `target` that one of its runs causes."""
        by_handle: defaultdict[str, Counter[str]] = defaultdict(Counter)
        runs = {target: 1}
        for name in (target, *self.ancestors(target)):
            if name != target:
                counts = by_handle[name]
                on_error, always = counts.pop("error", 0), counts.pop("always", 0)
                runs[name] = max(on_error, always + max(counts.values(), default=0))
            # A join needs all of its edges to run once, so one of them stands for all.
            for edge in self.incoming[name][: 1 if self.nodes[name].kind == "join" else None]:
                by_handle[edge.source][edge.handle] += runs[name]
        return max(runs.values())

    def ancestors(self, name: str) -> Iterator[str]:
        return self._members(self._ancestors[name])

    def dominators(self, name: str) -> Iterator[str]:
        """The nodes on every route to this one, nearest first."""
        return self._members(self._dominators[name])

    def fork_of(self, join: str) -> str | None:
        return next(self.dominators(join), None)

    def between(self, fork: str, join: str) -> Iterator[str]:
        return self._members(self._ancestors[join] & ~self._ancestors[fork] & ~self._bit[fork])
