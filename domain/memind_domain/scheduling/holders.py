"""Names what keeps a queued run out of its workspace."""

from collections.abc import Iterable

from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.run import Run
from memind_domain.scheduling.hold import Hold
from memind_schemas.plan.execution import WorkspaceHolder


def holder_of(workspace: str, open_streams: Iterable[Stream[object]]) -> WorkspaceHolder | None:
    """The run that has the workspace or, failing that, a hold on it."""
    hold = None
    for stream in open_streams:
        match state := stream.state:
            case Run(has_workspace=True) if state.gating and state.gating.workspace == workspace:
                return WorkspaceHolder("halted_run" if state.status == "halted" else "run", stream.key)
            case Job(is_leased=True) if state.dispatch.workspace == workspace and not state.dispatch.step:
                return WorkspaceHolder("run", state.run_id, stream.key)
            case Hold() if state.workspace == workspace:
                hold = WorkspaceHolder("hold", job_id=state.job_id)
    return hold
