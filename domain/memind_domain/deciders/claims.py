"""Deciding a claim: which queued jobs a worker leases, and the requests that go with them."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from msgspec import UNSET, UnsetType

from memind_domain import job, run
from memind_domain.deciders.decider import ANY_JOB, Later, Unless
from memind_domain.deciders.endings import apply_gates, move_job
from memind_domain.deciders.steps import execution_of
from memind_domain.job import Job
from memind_domain.plan.execution.decider import running_step
from memind_domain.run import Run
from memind_domain.stream import Stream
from memind_domain.turn import Turn
from memind_schemas.execution import Subject
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.jobs import JobLeased, Secret
from memind_schemas.plan.steps import Step
from memind_schemas.workers import MAX_CLAIM, Claim, ClaimedJob, ClaimJobs, JobRequest


def claim(request: ClaimJobs, turn: Turn) -> Later | Unless:
    identity = request.worker_id, request.claim_id
    leased = [turn.get(job.stream_of(job_id)) for job_id in turn.world.board.claims.get(identity, ())]
    leased = leased or list(_lease(request, turn))
    if not leased:
        return Unless(Claim([], turn.position), ANY_JOB, request.wait_ms, identity)
    work = [
        (each, turn.get(run.stream_of(each.state.run_id)).state, _step(each.state, turn)) for each in leased
    ]
    instructions = [run.admission_stream(stream.state.run_id) for stream, _, step in work if not step]
    return Later(instructions, partial(_reply, work, turn.position))


def _lease(request: ClaimJobs, turn: Turn) -> Iterator[Stream[Job]]:
    """As many as were asked for, so long as their requests fit in one reply. The first always does."""
    size = 0
    offers = turn.world.board.offers(request.executors, request.workspaces)
    for place in islice(offers, min(request.limit, MAX_CLAIM)):
        stream = apply_gates(turn.get(job.stream_of(place.job_id)), turn)
        if not stream.state.is_open:
            continue
        if size and size + stream.state.request_bytes > MAX_MESSAGE_BYTES:
            return
        size += stream.state.request_bytes
        leased = JobLeased(
            attempt=stream.state.attempt.number + 1 if stream.state.attempt else 1,
            worker_id=request.worker_id,
            claim_id=request.claim_id,
            lease_ms=turn.routing.gates.lease_ms,
            private=Secret(turn.world.new_token()),
        )
        yield move_job(stream, [leased], turn)


def _step(leased: Job, turn: Turn) -> Step | UnsetType:
    step = leased.dispatch.step
    return running_step(execution_of(leased.run_id, turn), step.frame) if step else UNSET


def _reply(
    work: list[tuple[Stream[Job], Run, Step | UnsetType]], position: int, streams: Mapping[str, Stream[Any]]
) -> Claim:
    claimed = []
    for stream, its_run, step in work:
        state, dispatch, attempt = stream.state, stream.state.dispatch, job.current(stream.state)
        assert attempt.token and its_run.request
        request = JobRequest(
            job_id=stream.key,
            run_id=state.run_id,
            idempotency_key=state.idempotency_key,
            executor=dispatch.executor,
            workspace=dispatch.workspace,
            subject=Subject(dispatch.tenant_id, its_run.task.user_id),
            task_type=its_run.request.task_type,
            instruction="" if step else streams[run.admission_stream(state.run_id)].state.private.text,
            input_artifacts=dispatch.input_artifacts,
            timeout_ms=dispatch.timeout_ms,
            cancel_grace_ms=dispatch.cancel_grace_ms,
            max_attempts=dispatch.max_attempts,
            step=step,
            traceparent=its_run.traceparent,
        )
        claimed.append(ClaimedJob(stream.key, attempt.number, attempt.token, attempt.lease_ms, request))
    return Claim(claimed, position)
