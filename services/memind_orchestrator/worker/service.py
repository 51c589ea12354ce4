"""The worker process: claim jobs while there is room, keep their leases alive, and drain when told to stop."""

import asyncio
import socket
import time
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from memind_orchestrator import tracing
from memind_orchestrator.client import Client
from memind_orchestrator.process import background, log, persist, until
from memind_orchestrator.worker.agents import AgentTenure
from memind_orchestrator.worker.config import WorkerConfig, load_config
from memind_orchestrator.worker.performer import Performer
from memind_orchestrator.worker.steps import StepService, StepTenure, serving_steps
from memind_orchestrator.worker.tenure import Tenure
from memind_schemas.errors import TRANSIENT, Refusal
from memind_schemas.workers import MAX_CLAIM, Claim, ClaimedJob, ClaimJobs, Heartbeat, JobRequest

BEAT_SECONDS = 0.4
"""While it has jobs. A cancel comes with a heartbeat's reply, and must reach the agent within a second."""

CLAIM_WAIT_MS = 5000
"""Also how long after its death a worker can still be leased a job."""

_REPLY_SECONDS = 2
_FAREWELL_SECONDS = 5


async def serve(file: Path, data_dir: Path | None, stop: asyncio.Event) -> None:
    config = load_config(file, data_dir)
    async with (
        Client.from_env("worker", data_dir=data_dir) as client,
        Performer(config, client.token) as performer,
        AsyncExitStack() as serving,
    ):
        _ = client.http  # artifacts need the api, so say now if it is not configured
        steps = (
            await serving.enter_async_context(serving_steps(config, client.token)) if config.plans else None
        )
        await Worker(config, client, performer, steps).run(stop)


class Worker:
    def __init__(
        self, config: WorkerConfig, client: Client, performer: Performer, steps: StepService | None
    ) -> None:
        self._client = client
        self._performer = performer
        self._steps = steps
        self._concurrency = config.concurrency
        self._id = config.id or f"{socket.gethostname()}-{uuid4().hex[:8]}"
        self._executors = (*performer.adapters, *(steps.executors if steps else ()))
        self._workspaces = tuple(config.workspaces)
        self._tenures: set[Tenure] = set()
        self._job_ended = asyncio.Event()
        self._unanswered: ClaimJobs | None = None

    async def run(self, stop: asyncio.Event) -> None:
        """The first signal lets the running jobs finish. A second stops them."""
        if not await until(stop, persist("heartbeat", self._beat)):
            return
        log.info("worker_ready", worker=self._id, executors=self._executors, workspaces=len(self._workspaces))
        async with background(self._beat_forever()), asyncio.TaskGroup() as jobs:
            await until(stop, self._claim_forever(jobs))
            stop.clear()
            log.info("worker_draining", jobs=len(self._tenures))
            with suppress(TimeoutError, Refusal):
                async with asyncio.timeout(_FAREWELL_SECONDS):
                    await self._say_farewell(jobs)
            await until(stop, self._until_fewer_than(1))
            for tenure in self._tenures:
                tenure.interrupt()

    async def _until_fewer_than(self, jobs: int) -> None:
        while len(self._tenures) >= jobs:
            self._job_ended.clear()
            await self._job_ended.wait()

    async def _claim_forever(self, jobs: asyncio.TaskGroup) -> None:
        while True:
            await self._until_fewer_than(self._concurrency)
            room = min(self._concurrency - len(self._tenures), MAX_CLAIM)
            # The id is kept until it brings jobs, so that those leased to a reply that was lost still come.
            claim_id = self._unanswered.claim_id if self._unanswered else uuid4().hex
            self._unanswered = ClaimJobs(
                self._id, claim_id, self._executors, room, CLAIM_WAIT_MS, self._workspaces
            )
            self._begin(await persist("claim", partial(self._client.claim_jobs, self._unanswered)), jobs)

    async def _say_farewell(self, jobs: asyncio.TaskGroup) -> None:
        """Stop counting as healthy, and end the waiting claim, taking on whatever it had just been leased."""
        self._executors = ()
        await self._beat()
        if self._unanswered:
            self._begin(
                await self._client.claim_jobs(replace(self._unanswered, executors=(), wait_ms=0)), jobs
            )

    def _begin(self, claim: Claim, jobs: asyncio.TaskGroup) -> None:
        for claimed in claim.jobs:
            self._unanswered = None
            self._tenures.add(tenure := self._tenure_of(claimed))
            jobs.create_task(self._see_through(tenure, claimed.request))

    def _tenure_of(self, claimed: ClaimedJob) -> Tenure:
        if self._steps and claimed.request.step:
            return StepTenure(self._client, self._steps, claimed, claimed.request.step)
        return AgentTenure(self._client, self._performer, claimed)

    async def _see_through(self, tenure: Tenure, request: JobRequest) -> None:
        try:
            with tracing.within(f"job {request.executor}", "CONSUMER", request.traceparent):
                await tenure.run()
        finally:
            self._tenures.remove(tenure)
            self._job_ended.set()

    async def _beat_forever(self) -> None:
        """A heartbeat does not wait for the last one's reply, which a busy engine may be slow to give."""
        next_idle_beat = 0.0

        async def beat() -> None:
            nonlocal next_idle_beat
            try:
                async with asyncio.timeout(_REPLY_SECONDS):
                    next_idle_beat = await self._beat()
            except TimeoutError:
                pass  # a fresh heartbeat earns a later fence than a retried one
            except Refusal as refusal:
                if refusal.code not in TRANSIENT:
                    raise

        try:
            async with asyncio.TaskGroup() as beats:
                while True:
                    fifths = (tenure.lease_seconds / 5 for tenure in self._tenures)
                    await asyncio.sleep(min([BEAT_SECONDS, *fifths]))
                    if self._tenures or time.monotonic() >= next_idle_beat:
                        beats.create_task(beat())
                    for tenure in self._tenures:
                        tenure.check_fence()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _beat(self) -> float:
        """Returns when an idle worker should next be heard from."""
        # The reply names jobs, not leases, so an attempt that is still winding down would doom the next.
        latest = {each.lease.job_id: each for each in sorted(self._tenures, key=lambda each: each.attempt)}
        tenures, asked_at = latest.values(), time.monotonic()
        leases = tuple(tenure.lease for tenure in tenures)
        reply = await self._client.heartbeat(Heartbeat(self._id, self._executors, leases, self._workspaces))
        cancel, lost = set(reply.cancel), set(reply.lost)
        for tenure in tenures:
            if tenure.lease.job_id in cancel:
                tenure.cancel()
            if tenure.lease.job_id in lost:
                tenure.abandon()
            else:
                tenure.renewed(asked_at)
        return asked_at + (0 if leases else reply.next_heartbeat_ms / 1000)
