import pytest

from memind_orchestrator.worker.steps.runner import StepRunner
from memind_orchestrator.worker.steps.tools import ToolCallContext
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.steps import Step


@pytest.fixture
def perform(tmp_path):
    async def perform(task, *tools, timeout_ms=30_000, cells=("jexl", "lua"), reasoner=None):
        runner = StepRunner(tools, Cells(frozenset(cells)), reasoner)
        return await runner.run(
            Step(1, 1, "node", "key-1", timeout_ms, task), ToolCallContext("key-1", tmp_path)
        )

    return perform
