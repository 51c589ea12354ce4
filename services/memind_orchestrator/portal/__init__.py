"""The Portal kit: what a Portal embeds to have its runs observed, validated and handed over."""

from memind_orchestrator.portal.handoff import Handoff, HandoffInDoubt, Work
from memind_orchestrator.portal.kit import PortalKit
from memind_orchestrator.portal.task import Task
from memind_orchestrator.portal.validation_gate import Clearance
from memind_schemas.runs import RunResult
from memind_schemas.validation import Check

__all__ = ["Check", "Clearance", "Handoff", "HandoffInDoubt", "PortalKit", "RunResult", "Task", "Work"]
