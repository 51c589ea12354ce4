import json

import psutil
import pytest

from memind_orchestrator.api.console import layout
from memind_orchestrator.api.console.layout import GraphLayout, LayoutEdge, LayoutRequest
from tests.support import refused

pytestmark = pytest.mark.slow


async def test_a_draft_with_cycles_and_parallel_edges_gets_a_route_for_each_edge():
    edges = [LayoutEdge(0, 1, (40, 16)), LayoutEdge(0, 1), LayoutEdge(1, 0), LayoutEdge(2, 2, (40, 16))]
    drawing = json.loads(await GraphLayout().lay_out(LayoutRequest([(100, 40)] * 3, edges)))
    assert len({str(edge["points"]) for edge in drawing["edges"]}) == 4
    assert [bool(edge["label"]) for edge in drawing["edges"]] == [True, False, False, True]
    assert drawing["edges"][2]["tip"][1] < drawing["edges"][0]["tip"][1]  # it points back up


async def test_a_layout_that_takes_too_long_is_killed(monkeypatch):
    monkeypatch.setattr(layout, "TIMEOUT_SECONDS", 0.3)
    edges = [LayoutEdge(index, target, (40, 16)) for index in range(999) for target in (index + 1, 999)]
    before = set(psutil.Process().children())
    with refused("too_large", "not laid out"):
        await GraphLayout().lay_out(LayoutRequest([(100, 40)] * 1000, edges))
    assert set(psutil.Process().children()) <= before
