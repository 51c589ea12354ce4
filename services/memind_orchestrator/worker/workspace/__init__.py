"""Private working copies of workspaces, and the all-or-nothing apply of what an agent changed in one.

An attempt goes through `WorkingCopies.checkout`, `WorkingCopy.changes`, `prepare`, `Journal.apply` and
`WorkingCopy.reset`. Everything here is synchronous, so the worker calls it in a thread.
"""

from memind_orchestrator.worker.workspace.change_set import Change, ChangeSet
from memind_orchestrator.worker.workspace.copies import WorkingCopies
from memind_orchestrator.worker.workspace.diff import unified_diff
from memind_orchestrator.worker.workspace.errors import Stopped, WorkspaceError
from memind_orchestrator.worker.workspace.journal import Applied, Journal, find_journal, list_journals
from memind_orchestrator.worker.workspace.patterns import PatternList, literal_pattern
from memind_orchestrator.worker.workspace.policy import Policy
from memind_orchestrator.worker.workspace.reverting import revert
from memind_orchestrator.worker.workspace.staging import prepare
from memind_orchestrator.worker.workspace.statx import storage_id
from memind_orchestrator.worker.workspace.working_copy import WorkingCopy

__all__ = [
    "Applied",
    "Change",
    "ChangeSet",
    "Journal",
    "PatternList",
    "Policy",
    "Stopped",
    "WorkingCopies",
    "WorkingCopy",
    "WorkspaceError",
    "find_journal",
    "list_journals",
    "literal_pattern",
    "prepare",
    "revert",
    "storage_id",
    "unified_diff",
]
