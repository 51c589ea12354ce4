"""A tool that does nothing, so that all the time measured is the orchestrator's."""

from memind_orchestrator.tools import tool


@tool()
async def noop() -> str:
    return "done"
