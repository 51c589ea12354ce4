"""The public interface for writing the Python tools that plans call."""

from memind_orchestrator.worker.steps.tools import tool
from memind_schemas.plan.authority import Claim

__all__ = ["Claim", "tool"]
