"""The worker process: claim jobs while there is room, keep their leases alive, and drain when told to stop."""

import asyncio
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from memind_orchestrator.client import Client
from memind_orchestrator.runtime import tracing
from memind_orchestrator.runtime.process import background, log, unless_stopped
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.agent_attempt import AgentAttempt
from memind_orchestrator.worker.attempt import JobAttempt
from memind_orchestrator.worker.config import WorkerConfig, load_config
from memind_orchestrator.worker.journals import Journals
from memind_orchestrator.worker.steps.service import StepAttempt, StepService, serving_steps
from memind_orchestrator.worker.threads import in_thread
from memind_orchestrator.worker.workspace import WorkspaceError
from memind_schemas.errors import TRANSIENT, Refusal
from memind_schemas.workers import (
    MAX_JOBS_PER_CLAIM,
    ClaimedJob,
    ClaimJobs,
    ClaimReply,
    Heartbeat,
    JobRequest,
)

HEARTBEAT_SECONDS = 0.4
"""The interval while jobs run. A cancel arrives in a heartbeat's reply, and must reach the agent within a second."""

CLAIM_WAIT_MS = 5000
"""How long a claim waits for a job, and so how long a dead worker can still be leased one."""

SWEEP_SECONDS = 60
"""The interval at which unused copies, and the journals of ended attempts, are deleted."""

_STORAGE_SECONDS = 2
_SPARE_THREADS = 8
_REPLY_SECONDS = 2
_DEREGISTER_SECONDS = 5


async def serve(file: Path, data_dir: Path | None, stop: asyncio.Event) -> None:
    config = load_config(file, data_dir)
    # Any job may be copying a workspace, and must not make another wait for a thread.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(config.concurrency + _SPARE_THREADS))
    async with (
        Client.from_env("worker", data_dir=data_dir) as client,
        AdapterRunner(config, client.token) as runner,
        AsyncExitStack() as serving,
    ):
        _ = client.http  # artifacts need the api, so fail now if its address is not set
        steps = (
            await serving.enter_async_context(serving_steps(config, client.token)) if config.plans else None
        )
        await Worker(config, client, runner, steps).run(stop)


class Worker:
    def __init__(
        self, config: WorkerConfig, client: Client, runner: AdapterRunner, steps: StepService | None
    ) -> None:
        self._client = client
        self._runner = runner
        self._steps = steps
        self._concurrency = config.concurrency
        self._id = config.id or f"{socket.gethostname()}-{uuid4().hex[:8]}"
        self._executors = (*runner.executors, *(steps.executors if steps else ()))
        self._workspaces = tuple(config.workspaces)
        self._storages = runner.workspaces.storages()
        self._journals = Journals(client, self._id, runner.workspaces)
        self._attempts: list[JobAttempt] = []
        """Oldest first."""
        self._job_ended = asyncio.Event()
        self._open_claim: ClaimJobs | None = None

    async def run(self, stop: asyncio.Event) -> None:
        """The first signal lets the running jobs finish. A second stops them."""
        if not await unless_stopped(stop, retry_forever("heartbeat", self._heartbeat)):
            return
        log.info("worker_ready", worker=self._id, executors=self._executors, workspaces=len(self._workspaces))
        upkeep = (self._journals.recover_forever(), self._sweep_forever(), self._watch_storages())
        async with background(self._heartbeat_forever(), *upkeep), asyncio.TaskGroup() as jobs:
            await unless_stopped(stop, self._claim_forever(jobs))
            stop.clear()
            log.info("worker_draining", jobs=len(self._attempts))
            with suppress(TimeoutError, Refusal):
                async with asyncio.timeout(_DEREGISTER_SECONDS):
                    await self._deregister(jobs)
            await unless_stopped(stop, self._until_fewer_than(1))
            for attempt in self._attempts:
                attempt.interrupt()

    async def _until_fewer_than(self, jobs: int) -> None:
        while len(self._attempts) >= jobs:
            self._job_ended.clear()
            await self._job_ended.wait()

    async def _claim_forever(self, jobs: asyncio.TaskGroup) -> None:
        while True:
            await self._until_fewer_than(self._concurrency)
            room = min(self._concurrency - len(self._attempts), MAX_JOBS_PER_CLAIM)
            # Reuse the claim's id until it returns jobs: if a reply was lost, the repeat gets the same jobs.
            claim_id = self._open_claim.claim_id if self._open_claim else uuid4().hex
            self._open_claim = ClaimJobs(
                self._id, claim_id, self._executors, room, CLAIM_WAIT_MS, self._workspaces
            )
            self._start_attempts(
                await retry_forever("claim", partial(self._client.claim_jobs, self._open_claim)), jobs
            )

    async def _deregister(self, jobs: asyncio.TaskGroup) -> None:
        """Stop offering executors, and end the waiting claim. Any jobs that it has just leased are run."""
        self._executors = ()
        await self._heartbeat()
        if self._open_claim:
            self._start_attempts(
                await self._client.claim_jobs(replace(self._open_claim, executors=(), wait_ms=0)), jobs
            )

    def _start_attempts(self, claim: ClaimReply, jobs: asyncio.TaskGroup) -> None:
        for claimed in claim.jobs:
            self._open_claim = None
            self._attempts.append(attempt := self._new_attempt(claimed))
            jobs.create_task(self._run_attempt(attempt, claimed.request))

    def _new_attempt(self, claimed: ClaimedJob) -> JobAttempt:
        request = claimed.request
        if self._steps and request.step and request.executor not in self._runner.executors:
            return StepAttempt(self._client, self._steps, claimed, request.step)
        return AgentAttempt(self._client, self._runner, self._journals, claimed)

    async def _run_attempt(self, attempt: JobAttempt, request: JobRequest) -> None:
        try:
            with tracing.current_span(f"job {request.executor}", "CONSUMER", request.traceparent):
                await attempt.run()
        finally:
            self._attempts.remove(attempt)
            self._job_ended.set()

    async def _sweep_forever(self) -> None:
        while True:
            await self._journals.sweep()
            try:
                if copies := self._runner.copies:
                    await in_thread(copies.sweep)
            except WorkspaceError as error:
                log.warning("copies_not_swept", cause=str(error))
            await asyncio.sleep(SWEEP_SECONDS)

    async def _watch_storages(self) -> None:
        """A workspace that is cloned again has a new id, and every worker must come to report the same one."""
        while True:
            await asyncio.sleep(_STORAGE_SECONDS)
            self._storages = await asyncio.to_thread(self._runner.workspaces.storages)

    async def _heartbeat_forever(self) -> None:
        """Heartbeats overlap, because a busy engine may be slow to answer one."""
        next_idle_beat = 0.0

        async def beat() -> None:
            nonlocal next_idle_beat
            try:
                async with asyncio.timeout(_REPLY_SECONDS):
                    next_idle_beat = await self._heartbeat()
            except TimeoutError:
                pass  # do not retry: a new heartbeat gives a later lease deadline
            except Refusal as refusal:
                if refusal.code not in TRANSIENT:
                    raise

        try:
            async with asyncio.TaskGroup() as beats:
                while True:
                    fifths = (attempt.lease_seconds / 5 for attempt in self._attempts)
                    await asyncio.sleep(min([HEARTBEAT_SECONDS, *fifths]))
                    if self._attempts or time.monotonic() >= next_idle_beat:
                        beats.create_task(beat())
                    for attempt in self._attempts:
                        attempt.check_lease_deadline()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _heartbeat(self) -> float:
        """Returns the time by which an idle worker must send the next one."""
        # The reply names jobs, not leases. Listing an old lease would report the job's new attempt as lost.
        latest = {each.lease.job_id: each for each in self._attempts}
        attempts, asked_at = latest.values(), time.monotonic()
        leases = tuple(attempt.lease for attempt in attempts)
        reply = await self._client.heartbeat(
            Heartbeat(self._id, self._executors, leases, self._workspaces, self._storages)
        )
        self._journals.recover(reply.unapplied)
        cancel, lost = set(reply.cancel), set(reply.lost)
        for attempt in attempts:
            if attempt.lease.job_id in cancel:
                attempt.cancel()
            if attempt.lease.job_id in lost:
                attempt.abandon()
            else:
                attempt.renewed(asked_at)
        return asked_at + (0 if leases else reply.next_heartbeat_ms / 1000)
