"""All that a module of tools for plans needs to import."""

from memind_orchestrator.worker.steps.tools import tool
from memind_schemas.plan.authority import Claim

__all__ = ["Claim", "tool"]
