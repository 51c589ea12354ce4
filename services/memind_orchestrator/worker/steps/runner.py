"""Runs one step of any kind, within its timeout."""

import asyncio
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from memind_domain.plan.authority import check_links
from memind_orchestrator.evaluators import child_process
from memind_orchestrator.evaluators.json_schema import violations
from memind_orchestrator.worker.steps.reasoner import Reasoner
from memind_orchestrator.worker.steps.tools import ServedTool, ToolCallContext
from memind_schemas.plan.catalogue import is_as_confined
from memind_schemas.plan.cells import Cells
from memind_schemas.plan.steps import (
    AskModel,
    CallTool,
    CheckRows,
    Evaluate,
    InstructAgent,
    NodeFailure,
    ReadArtifact,
    Step,
    StepResult,
    StepSucceeded,
    Unresolved,
    check_result,
)
from memind_schemas.plan.values import Json

_GRACE_SECONDS = 1


class StepRunner:
    """Passes each step to the tool, the model or the evaluator that carries it out."""

    def __init__(
        self, tools: Iterable[ServedTool] = (), cells: Cells | None = None, reasoner: Reasoner | None = None
    ) -> None:
        self._tools = {tool.definition.name: tool for tool in tools}
        self._cells = cells or Cells()
        self._reasoner = reasoner

    async def run(self, step: Step, context: ToolCallContext) -> StepResult:
        """Return the step's result. Errors and timeouts become failed results; only cancellation is raised."""
        # Not `asyncio.timeout`, which would wait for ever on a tool that swallows its cancellation.
        work = asyncio.create_task(self._result_of(step, context))
        context.activities.append(work)
        try:
            finished, _ = await asyncio.wait([work], timeout=step.timeout_ms / 1000)
        finally:
            if work.cancel():
                await context.stopped(_GRACE_SECONDS)
        if not finished:
            return NodeFailure("timeout", f"no result came within {step.timeout_ms} ms").result
        if work.cancelled():
            return NodeFailure("tool_error", "the tool cancelled itself").result
        return work.result()

    async def _result_of(self, step: Step, context: ToolCallContext) -> StepResult:
        try:
            value = await self._perform(step, context)
            check_result(value)
        except NodeFailure as failure:
            return failure.result
        except (Exception, SystemExit) as error:
            return NodeFailure.of(
                "tool_error" if isinstance(step.task, CallTool) else "unavailable", error
            ).result
        return StepSucceeded(value)

    async def _perform(self, step: Step, context: ToolCallContext) -> Json:
        assert not isinstance(step.task, Unresolved | InstructAgent)
        match payload := step.task:
            case CallTool():
                return await self._call(payload, context)
            case AskModel():
                if self._reasoner is None:
                    raise NodeFailure("unavailable", "this worker has no model endpoint; give it one")
                return await self._reasoner.ask(payload)
            case Evaluate() if payload.cell not in self._cells.enabled:
                raise NodeFailure("unavailable", f"the {payload.cell} cell is off on this worker; turn it on")
            case Evaluate() | ReadArtifact() | CheckRows():
                return await child_process.run(payload, self._cells, step.timeout_ms)

    async def _call(self, call: CallTool, context: ToolCallContext) -> Json:
        if (tool := self._tools.get(call.tool)) is None:
            raise NodeFailure("unavailable", f"this worker does not serve {call.tool}; give it the tool")
        if not is_as_confined(tool.definition.sandbox, call.sandbox):
            raise NodeFailure(
                "outside_authority",
                f"this worker confines {call.tool} less than was approved; "
                "serve it with the sandbox, network and writable_git that the catalogue shows",
            )
        if problems := violations(call.schema, call.args):
            raise NodeFailure("invalid_arguments", "; ".join(problems))
        if call.authority:
            check_links(call.authority, call.args, partial(_follow_links, context.workspace))
        return await tool.invoke(call, context)


def _follow_links(workspace: Path, scope: str) -> str | None:
    """Where a scope leads, read as a path in the workspace. None if it is not in there, or meets no link."""
    written, real = Path(os.path.normpath(workspace / scope)), Path(os.path.realpath(workspace / scope))
    if real == written or not written.is_relative_to(workspace):
        return None
    stays_relative = real.is_relative_to(workspace) and not Path(scope).is_absolute()
    return str(real.relative_to(workspace) if stays_relative else real)
