"""Deciding deletions. A tombstone is all it takes: the database blanks the rest of its stream."""

from memind_domain import job, run
from memind_domain.deciders.decider import Decider, Deciders
from memind_domain.run import Run
from memind_domain.turn import Turn
from memind_schemas.base import Record, Request
from memind_schemas.erasure import Deleted, DeleteRun, Erased, Purged
from memind_schemas.errors import Refusal


class EraseRuns(Request):
    """A purge or a retention sweep, once its runs have been looked up beside the engine's loop."""

    run_ids: list[str]
    matched: int
    apply: bool
    cause: str


class EraseEvidence(Request):
    """A retention sweep of evidence that is outside every window."""

    streams: list[str]


def delete(request: DeleteRun, turn: Turn) -> Deleted:
    stream = turn.find(run.stream_of(request.run_id))
    if stream is None:
        raise Refusal("not_found", "runId: no run has this id")
    if isinstance(stream.state, Run) and stream.state.is_open:
        raise Refusal(
            "run_not_terminal", f"runId: the run is {stream.state.status}; cancel it, or let it end"
        )
    deleted = _erase_runs([request.run_id], "deleted", turn)
    return Deleted(bool(deleted), turn.position)


def erase_runs(request: EraseRuns, turn: Turn) -> Purged:
    if not request.apply:
        return Purged(False, request.matched, 0, request.run_ids, turn.position)
    deleted = _erase_runs(request.run_ids, request.cause, turn)
    return Purged(True, request.matched, len(deleted), deleted, turn.position)


def erase_evidence(request: EraseEvidence, turn: Turn) -> Record:
    for name in request.streams:
        if not isinstance(turn.get(name).state, Erased):
            turn.record(name, Erased("retention", {}))
    return Record()


def _erase_runs(run_ids: list[str], cause: str, turn: Turn) -> list[str]:
    states = {run_id: turn.get(run.stream_of(run_id)).state for run_id in run_ids}
    ended = {
        run_id: state for run_id, state in states.items() if isinstance(state, Run) and not state.is_open
    }
    parts = {run_id: _parts(run_id, state) for run_id, state in ended.items()}
    turn.need(*(name for names in parts.values() for name in names))
    for run_id, state in ended.items():
        for name in parts[run_id]:
            turn.record(name, Erased(cause, {}))
        turn.record(run.stream_of(run_id), Erased(cause, {"outcome": state.status}))
    return list(ended)


def _parts(run_id: str, state: Run) -> list[str]:
    """The other streams that go with a run. Its Portal events and its part in canary figures stay."""
    if state.job_id is None:
        return []
    return [job.stream_of(state.job_id), *([run.admission_stream(run_id)] if state.gating else [])]


DECIDERS: Deciders = {
    DeleteRun: Decider(delete, lambda request: [run.stream_of(request.run_id)]),
    EraseRuns: Decider(
        erase_runs, lambda request: map(run.stream_of, request.run_ids if request.apply else ())
    ),
    EraseEvidence: Decider(erase_evidence, lambda request: request.streams),
}
