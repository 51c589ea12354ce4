"""The costliest requests that each role may send within the stated limits. A test and a benchmark share them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from memind_orchestrator.client import Client
from memind_orchestrator.client.retry import retry_transient
from memind_schemas import commands
from memind_schemas.codec import decode_reply
from memind_schemas.errors import Refusal
from memind_schemas.execution import Authorization, PlanExecution
from memind_schemas.plan.graph import Bounds, Edge, Node, Target
from memind_schemas.plan.ops import Edit, SetNodeField
from memind_schemas.plan.requests import ApprovePlan, ClonePlan, CreatePlan, EditPlan
from memind_schemas.plan.steps import REASON_EXECUTOR, StepSucceeded
from memind_schemas.routing import RoutingSnapshot, SetRouting
from memind_schemas.runs import StartRun
from memind_schemas.validation import Check, ObserveValidation
from memind_schemas.workers import ClaimJobs, CompleteJob, Heartbeat, StartJob
from ops.harness import Stack, new_id, peak_resident_mb

USERS = tuple(f"{number:064}" for number in range(10_000))
CHECKS = tuple(Check(f"{number:0128}", "failed", error_code="e" * 128) for number in range(256))
STEP_OUTPUT = {"text": "x" * 250_000}

_SMALL_OBJECTS = [{}] * 170_000
"""The JSON that takes the most memory for its length."""


class PatientClient(Client):
    """Waits for each reply instead of sending the command again, since a flood's own commands queue for long."""

    async def send_json(self, command, body):
        async def attempt(left):
            return decode_reply(await self.nats.send(command.name, body, left), command.reply)

        return await retry_transient(attempt, self.timeout)


def peak_memory_mb(stack: Stack, service: str = "engine") -> float:
    return peak_resident_mb(stack.processes()[service])


def workspaces(prefix: str) -> tuple[str, ...]:
    return tuple(f"{prefix}-{number:080}" for number in range(4096))


def observation(run_id: str, number: int) -> ObserveValidation:
    return ObserveValidation("page-data-validation-observation-v1", run_id, str(number), CHECKS)


def chain_of_steps(steps: int) -> CreatePlan:
    definition = {"prompt": ["go"], "outputSchema": {"type": "object"}}
    nodes = (Node("0", "entry"), *(Node(str(number + 1), "reason", definition) for number in range(steps)))
    edges = tuple(Edge(f"e{number}", str(number), str(number + 1)) for number in range(steps))
    return CreatePlan(new_id(), Target("t1", new_id(), "a-model"), None, nodes, edges, Bounds(max_nodes=1024))


async def largest_plan(agent: Client) -> str:
    """Create a plan of 9,600 ops and nearly 8 MiB, and return its id."""
    plan = await agent.create_plan(chain_of_steps(1))
    for _ in range(16):
        edits = tuple(Edit(new_id(), SetNodeField("1", "prompt", ["x" * 640])) for _ in range(600))
        await agent.edit_plan(EditPlan(plan.plan_id, edits))
    return plan.plan_id


async def observed_run(service: Client) -> str:
    """Start a run with as many observations as it may have, each of the largest size, and return its id."""
    run = await service.start_run(StartRun.observing(new_id(), "page_data"))
    for number in range(100):
        await service.observe_validation(observation(run.run_id, number))
    return run.run_id


async def start_plan_run(admin: Client, worker: Client, steps: int) -> tuple[str, str]:
    """Approve and start a plan of `steps` steps in a row. Returns the ids of the plan and of its run."""
    await worker.heartbeat(Heartbeat("steps", (REASON_EXECUTOR,)))
    plan_id = (await admin.create_plan(chain_of_steps(steps))).plan_id
    await admin.freeze_plan(plan_id)
    approved = await admin.approve_plan(await admin.get_plan(plan_id))
    terms = PlanExecution(
        plan_id, approved.digest, {}, user_id="u1", authorization=Authorization(granted=True)
    )
    return plan_id, (await admin.start_run(StartRun.of_plan(new_id(), terms))).run_id


async def complete_steps(worker: Client, steps: int) -> None:
    """Do a plan's next steps as a worker would, each with an output of the largest size."""
    for _ in range(steps):
        (job,) = (
            await worker.claim_jobs(ClaimJobs("steps", new_id(), (REASON_EXECUTOR,), wait_ms=20_000))
        ).jobs
        await worker.start_job(StartJob(job.job_id, job.lease_token))
        result = StepSucceeded(STEP_OUTPUT)
        await worker.complete_job(CompleteJob(job.job_id, job.lease_token, "succeeded", result=result))


async def set_largest_routing(admin: Client, version: int) -> RoutingSnapshot:
    users = (*USERS[1:], f"changed-{version}")
    return await admin.set_routing(
        SetRouting(version, "active", user_allowlist=users, execution_enabled=True)
    )


@dataclass
class Flood:
    """Callers of each role that repeat their costliest requests."""

    clients: dict[str, Client]
    plan_id: str
    run_id: str
    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By kind of request, and by `ok` or the refusal's code."""

    @property
    def kinds(self) -> dict[str, tuple[int, Callable[[], Awaitable[object]]]]:
        """Each kind of request, with the number of callers that send it."""
        agent, service, worker = (self.clients[role] for role in ("agent", "service", "worker"))
        return {
            "agent: clone, freeze and unfreeze the largest plan": (2, self._cycle_clone),
            "agent: unfreeze the largest plan": (10, lambda: agent.unfreeze_plan(self.plan_id, "0" * 64)),
            "agent: edit with 170,000 objects": (2, self._edit_with_objects),
            "service: read a run of 100 observations": (4, lambda: service.get_result(self.run_id)),
            "service: observe 256 checks, and delete the run": (2, self._observe_and_delete),
            "worker: heartbeat with 4,096 workspaces": (2, self._heartbeat),
            "worker: claim with 4,096 workspaces": (
                4,
                lambda: worker.claim_jobs(
                    ClaimJobs("w1", new_id(), ("aider",), 256, 1000, workspaces(new_id()))
                ),
            ),
            "admin: approve the largest plan": (1, self._approve_other_digest),
        }

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with asyncio.TaskGroup() as group:
            callers = [
                group.create_task(self._repeat(kind, send))
                for kind, (count, send) in self.kinds.items()
                for _ in range(count)
            ]
            yield
            for caller in callers:
                caller.cancel()

    async def _repeat(self, kind: str, send: Callable[[], Awaitable[object]]) -> None:
        while not asyncio.current_task().cancelling():
            try:
                await send()
                self.outcomes[kind, "ok"] += 1
            except Refusal as refusal:
                self.outcomes[kind, refusal.code] += 1
            await asyncio.sleep(0.02)

    async def _cycle_clone(self) -> None:
        agent = self.clients["agent"]
        clone = await agent.clone_plan(ClonePlan(new_id(), self.plan_id))
        await agent.unfreeze_plan(clone.plan_id, (await agent.freeze_plan(clone.plan_id)).digest)

    async def _edit_with_objects(self) -> None:
        agent = self.clients["agent"]
        plan = await agent.create_plan(chain_of_steps(1))
        while True:  # until the plan is full
            edit = Edit(new_id(), SetNodeField("1", "prompt", _SMALL_OBJECTS))
            await agent.edit_plan(EditPlan(plan.plan_id, (edit,)))

    async def _observe_and_delete(self) -> None:
        service = self.clients["service"]
        run = await service.start_run(StartRun.observing(new_id(), "page_data"))
        for number in range(5):
            await service.observe_validation(observation(run.run_id, number))
        await service.delete_run(run.run_id)

    async def _heartbeat(self) -> None:
        worker_id = new_id()
        await self.clients["worker"].heartbeat(Heartbeat(worker_id, ("aider",), (), workspaces(worker_id)))

    async def _approve_other_digest(self) -> None:
        await self.clients["admin"].send(commands.APPROVE_PLAN, ApprovePlan(self.plan_id, "0" * 64, ()))


@asynccontextmanager
async def prepared(stack: Stack) -> AsyncIterator[Flood]:
    """Store the largest plan and run, and yield a flood that has not started."""
    async with AsyncExitStack() as opened:
        clients = {
            role: await opened.enter_async_context(
                PatientClient(
                    token=stack.setting(f"{role}_token"),
                    nats_url=stack.setting("nats_url"),
                    role=role,
                    timeout=300,
                )
            )
            for role in ("agent", "service", "worker", "admin")
        }
        plan_id, run_id = await asyncio.gather(
            largest_plan(clients["agent"]), observed_run(clients["service"])
        )
        yield Flood(clients, plan_id, run_id)
