"""Lays out the graphs that the console draws.

Graphviz holds the GIL and cannot be interrupted, so it runs in a process of its own, which can be killed.
"""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

from aiohttp import web
from msgspec import Meta

from memind_orchestrator.api import responses
from memind_orchestrator.runtime.process import log
from memind_schemas.base import Request
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal

TIMEOUT_SECONDS = 10
_SCRIPT = Path(__file__).with_name("dot.py")

Pixels = Annotated[int, Meta(ge=1, le=10_000)]
Size = tuple[Pixels, Pixels]
NodeIndex = Annotated[int, Meta(ge=0)]


class LayoutEdge(Request):
    source: NodeIndex
    target: NodeIndex
    label: Size | None = None
    straight: bool = True
    """Keep it short and vertical, at the cost of the other edges."""


class LayoutRequest(Request):
    nodes: Annotated[list[Size], Meta(min_length=1, max_length=4096)]
    edges: Annotated[list[LayoutEdge], Meta(max_length=4096)]

    def __post_init__(self) -> None:
        if any(max(edge.source, edge.target) >= len(self.nodes) for edge in self.edges):
            raise ValueError("an edge names a node that is not in `nodes`")


class GraphLayout:
    """Serves one layout at a time, so that layouts take at most one core."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()

    async def serve(self, request: web.Request) -> web.Response:
        return responses.json(await self.lay_out(decode(await request.read(), LayoutRequest)))

    async def lay_out(self, graph: LayoutRequest) -> bytes:
        """The JSON that dot.py writes."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS), self._lock:
                return await _run_dot(graph)
        except TimeoutError:
            raise Refusal(
                "too_large", f"the graph was not laid out within {TIMEOUT_SECONDS} seconds"
            ) from None


async def _run_dot(graph: LayoutRequest) -> bytes:
    pipe = asyncio.subprocess.PIPE
    # -P keeps this folder's modules from hiding the standard library's.
    dot = await asyncio.create_subprocess_exec(
        sys.executable, "-P", _SCRIPT, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        drawing, errors = await dot.communicate(encode(graph))
    finally:
        if dot.returncode is None:
            dot.kill()
            await dot.wait()
    if dot.returncode:
        log.error("layout_failed", status=dot.returncode, cause=errors[-1000:].decode(errors="replace"))
        raise Refusal("internal_error", "Graphviz could not lay out the graph")
    return drawing
