"""Deciding a claim: which queued jobs a worker leases, and the requests that go with them."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from msgspec import UNSET, UnsetType

from memind_domain import job, run
from memind_domain.handlers.handler import ANY_JOB, DeferredReply, LongPoll
from memind_domain.handlers.job_transitions import apply_gates, move_job
from memind_domain.handlers.steps import execution_of
from memind_domain.handlers.unit_of_work import UnitOfWork
from memind_domain.job import Job
from memind_domain.log.stream import Stream
from memind_domain.plan.execution.decide import running_step
from memind_domain.run import Run
from memind_schemas.execution import Subject
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.jobs import JobLeased, PrivateText
from memind_schemas.plan.steps import Step
from memind_schemas.workers import MAX_JOBS_PER_CLAIM, ClaimedJob, ClaimJobs, ClaimReply, JobRequest


def claim(request: ClaimJobs, uow: UnitOfWork) -> DeferredReply | LongPoll:
    identity = request.worker_id, request.claim_id
    leased = [uow.get(job.stream_of(job_id)) for job_id in uow.engine.scheduler.claims.get(identity, ())]
    leased = leased or list(_lease(request, uow))
    if not leased:
        return LongPoll(ClaimReply([], uow.position), ANY_JOB, request.wait_ms, identity)
    work = [
        (each, uow.get(run.stream_of(each.state.run_id)).state, _step(each.state, uow)) for each in leased
    ]
    instructions = [run.admission_stream(stream.state.run_id) for stream, _, step in work if not step]
    return DeferredReply(instructions, partial(_reply, work, uow.position))


def _lease(request: ClaimJobs, uow: UnitOfWork) -> Iterator[Stream[Job]]:
    """As many as were asked for, so long as their requests fit in one reply. The first always does."""
    size = 0
    offers = uow.engine.scheduler.offers(request.executors, request.workspaces)
    for entry in islice(offers, min(request.limit, MAX_JOBS_PER_CLAIM)):
        stream = apply_gates(uow.get(job.stream_of(entry.job_id)), uow)
        if not stream.state.is_open:
            continue
        if size and size + stream.state.request_bytes > MAX_MESSAGE_BYTES:
            return
        size += stream.state.request_bytes
        leased = JobLeased(
            attempt=stream.state.attempt.number + 1 if stream.state.attempt else 1,
            worker_id=request.worker_id,
            claim_id=request.claim_id,
            lease_ms=uow.routing.gates.lease_ms,
            private=PrivateText(uow.engine.new_token()),
        )
        yield move_job(stream, [leased], uow)


def _step(leased: Job, uow: UnitOfWork) -> Step | UnsetType:
    step = leased.dispatch.step
    return running_step(execution_of(leased.run_id, uow), step.frame) if step else UNSET


def _reply(
    work: list[tuple[Stream[Job], Run, Step | UnsetType]], position: int, streams: Mapping[str, Stream[Any]]
) -> ClaimReply:
    claimed = []
    for stream, its_run, step in work:
        state, dispatch, attempt = stream.state, stream.state.dispatch, job.current_attempt(stream.state)
        assert attempt.token and its_run.request
        request = JobRequest(
            job_id=stream.key,
            run_id=state.run_id,
            idempotency_key=state.idempotency_key,
            executor=dispatch.executor,
            workspace=dispatch.workspace,
            subject=Subject(dispatch.tenant_id, its_run.gate_input.user_id),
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
    return ClaimReply(claimed, position)
