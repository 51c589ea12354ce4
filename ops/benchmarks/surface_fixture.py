"""What the `surface` suite acts on: runs, jobs and plans at each stage of life, all small or all large."""

import asyncio
import json
from itertools import pairwise
from pathlib import Path

import msgspec

from memind_schemas.execution import MAX_ARTIFACT_BYTES, Authorization, PlanExecution
from memind_schemas.fields import MAX_INSTRUCTION_BYTES
from memind_schemas.plan.catalogue import Template, Tool, UpdateCatalogue
from memind_schemas.plan.graph import Bounds, Edge, Node, Target
from memind_schemas.plan.requests import CreatePlan, ResolveCall
from memind_schemas.plan.steps import StepFailed, StepSucceeded
from memind_schemas.results import AttemptReport, FileChange
from memind_schemas.routing import SetRouting
from memind_schemas.runs import StartRun
from memind_schemas.validation import Check, ObserveValidation
from memind_schemas.workers import (
    ClaimJobs,
    CommitJob,
    CompleteJob,
    Heartbeat,
    Lease,
    ReportProgress,
    StartJob,
)
from ops import portal_events
from ops.benchmarks.bench import Bench
from ops.benchmarks.noop_tools import noop
from ops.harness import active, new_id, repeat

EXECUTORS = "aider", "tool:noop"
STORED_RUNS = 50_000

_CALL = {"tool": "noop", "replaySafe": False, "onIndeterminate": "halt"}
_BOUNDS = Bounds(max_nodes=1024, max_edges=2048)


def lease(job) -> tuple[str, str]:
    return job.job_id, job.lease_token


class SurfaceFixture:
    """Creates runs, jobs and plans in a given state. It acts as the worker, so nothing runs in the background."""

    def __init__(self, bench: Bench, admin, worker, large: bool) -> None:
        self.bench, self.admin, self.worker, self.large = bench, admin, worker, large

    def pick(self, small, large):
        return large if self.large else small

    async def populate(self) -> None:
        """Fill the store, and create the run and the plan that the reads ask for."""
        await self.admin.update_catalogue(self.catalogue())
        await self.enable_execution()
        if self.large:
            await self._fill()
        self.run = await self.finished()
        self.job = await self.admin.get_job(self.run.job_id)
        self.plan_run = await self._executed()
        self.plan_id = self.plan_run.plan.plan_id
        await self.bench.caught_up()
        await self.bench.db.execute("analyze")  # as autovacuum soon would

    async def _fill(self) -> None:
        admin, ids = self.admin, [f"stored-{number}" for number in range(STORED_RUNS)]
        await repeat(len(ids), lambda n: admin.start_run(StartRun.observing(ids[n], "page_data")))
        kinds = portal_events.sample, portal_events.decision, portal_events.native
        evidence = (
            kind(run, at=portal_events.ago(4 * age)) for age, run in enumerate(ids[:20_000]) for kind in kinds
        )
        await portal_events.deliver(self.bench.stack, evidence)
        await portal_events.deliver(
            self.bench.stack, (portal_events.sample(run, "unheard_of") for run in ids[:1000])
        )
        await repeat(1000, lambda n: admin.create_plan(CreatePlan(f"stored-{n}", Target("t1", "w"))))
        await repeat(1000, lambda n: admin.issue_token(f"stored-{n}", "auditor"))
        await repeat(1000, lambda n: self.worker.heartbeat(Heartbeat(f"stored-{n}", ("idle",))))
        await repeat(1000, lambda n: self.finished_bare())
        version = (await admin.get_routing()).version
        for number in range(1000):
            await admin.set_routing(SetRouting(version + number, "shadow", rollout_percent=number % 100))
        await self.enable_execution()

    async def enable_execution(self) -> None:
        """Undoes an emergency stop, or a rollout's canary."""
        await self.worker.heartbeat(Heartbeat("bench", EXECUTORS))
        current = await self.admin.get_routing()
        if not (current.execution_enabled and current.mode == "active"):
            await self.admin.set_routing(await self.routing())

    def file(self, content, form: str = "json") -> Path:
        path = self.new_path()
        if form == "lines":
            path.write_text("".join(f"{json.dumps(each)}\n" for each in content))
        else:  # through JSON, or YAML would make aliases of what is shared
            path.write_bytes(getattr(msgspec, form).encode(json.loads(msgspec.json.encode(content))))
        return path

    def new_path(self) -> Path:
        return self.bench.stack.data_dir.with_name(new_id())

    # Requests

    async def routing(self) -> SetRouting:
        users = tuple(new_id() for _ in range(self.pick(1, 10_000)))
        version = (await self.admin.get_routing()).version
        return SetRouting(version, "active", user_allowlist=users, execution_enabled=True)

    def start(self, **terms) -> StartRun:
        return active(instruction="x" * self.pick(40, MAX_INSTRUCTION_BYTES), **terms)

    def observation(self, run_id: str) -> ObserveValidation:
        checks = tuple(Check(f"check-{number}", "passed") for number in range(self.pick(1, 256)))
        return ObserveValidation("page-data-validation-observation-v1", run_id, new_id(), checks)

    def artifact(self) -> bytes:
        return new_id().encode().ljust(self.pick(100, MAX_ARTIFACT_BYTES))

    def plan(self) -> CreatePlan:
        names = ["start", *(f"n{number}" for number in range(self.pick(2, 1023)))]
        nodes = (Node("start", "entry"), *(Node(name, "call", _CALL, "work") for name in names[1:]))
        edges = tuple(Edge(f"to-{to}", source, to) for source, to in pairwise(names))
        return CreatePlan(new_id(), Target("t1", new_id()), None, nodes, edges, _BOUNDS)

    def catalogue(self) -> UpdateCatalogue:
        plan, others = self.plan(), (Tool(f"tool-{number}", new_id()) for number in range(self.pick(1, 1000)))
        template = Template("line", "Calls in a line", plan.nodes, plan.edges, bounds=_BOUNDS)
        return UpdateCatalogue((noop.definition, *others), (template,))

    # Runs and jobs

    async def queued(self, **terms):
        run = await self.admin.start_run(self.start(**terms))
        assert run.status == "waiting", run
        return run

    async def backlog(self) -> tuple[str, ...]:
        """Queue some jobs, and return their workspaces."""
        names = tuple(new_id() for _ in range(self.pick(1, 256)))
        await repeat(len(names), lambda n: self.admin.start_run(active(workspace=names[n])))
        return names

    async def _claim(self, *workspaces: str):
        return (
            await self.worker.claim_jobs(ClaimJobs("bench", new_id(), EXECUTORS, 256, 5000, workspaces))
        ).jobs

    async def leases(self) -> tuple[Lease, ...]:
        return tuple(Lease(*lease(job)) for job in await self._claim(*await self.backlog()))

    async def leased(self, **terms):
        return (await self._claim((await self.queued(**terms)).gating.workspace))[0]

    async def started(self, **terms):
        """A started job. A large one is one progress report short of the limit."""
        job = await self.leased(**terms)
        await self.worker.start_job(StartJob(*lease(job)))
        for serial in range(1, self.pick(1, 100)):
            await self.worker.report_progress(ReportProgress(*lease(job), serial, message="x" * 1000))
        return job

    async def started_on_copy(self):
        job = await self.leased()
        await self.worker.start_job(StartJob(*lease(job), working_copy=True))
        return job

    def commit(self, job) -> CommitJob:
        files = tuple(FileChange(f"src/pages/page-{n}.html", "modified") for n in range(self.pick(1, 500)))
        return CommitJob(*lease(job), report=AttemptReport("x" * self.pick(100, 16_000), files, len(files)))

    async def committed(self):
        job = await self.started_on_copy()
        await self.worker.commit_job(self.commit(job))
        return job

    async def with_input(self):
        return await self.leased(input_artifacts=self.job.artifacts)

    async def held(self) -> tuple[str, str]:
        job = await self.started()
        await self.worker.complete_job(CompleteJob(*lease(job), "failed", confirmed_stopped=False))
        return job.request.workspace, job.job_id

    async def finished_bare(self) -> None:
        await self.admin.cancel_run((await self.admin.start_run(active())).run_id)

    async def finished(self, **terms):
        """A finished run. A large one is one observation short of the limit."""
        job = await self.started(**terms)
        log = await self.worker.upload_artifact(Lease(*lease(job)), "log", "text/plain", self.artifact())
        await self.worker.complete_job(CompleteJob(*lease(job), "succeeded", artifacts=(log,)))
        for _ in range(self.pick(0, 99)):
            await self.admin.observe_validation(self.observation(job.request.run_id))
        return await self.admin.wait_for_run(job.request.run_id)

    async def person(self) -> str:
        await self.admin.issue_token(name := f"p{new_id()}", "auditor")
        return name

    # Plans

    async def draft(self):
        return await self.admin.create_plan(self.plan())

    async def frozen(self):
        checked = await self.admin.freeze_plan((await self.draft()).plan_id)
        assert checked.state == "reviewable", checked.issues
        return checked

    async def approved(self):
        return await self.admin.approve_plan(await self.admin.get_plan((await self.frozen()).plan_id))

    async def _started_plan_run(self):
        plan = await self.approved()
        terms = PlanExecution(plan.plan_id, plan.digest, user_id="u1", authorization=Authorization(True))
        return await self.admin.start_run(StartRun.of_plan(new_id(), terms))

    async def _step(self, run, outcome: str, result) -> None:
        (job,) = await self._claim(run.gating.workspace)
        await self.worker.start_job(StartJob(*lease(job)))
        await self.worker.complete_job(CompleteJob(*lease(job), outcome, result=result))

    async def _executed(self):
        run = await self._started_plan_run()
        for _ in self.plan().edges:
            await self._step(run, "succeeded", StepSucceeded("done"))
        return await self.admin.wait_for_run(run.run_id)

    async def halted(self):
        run = await self._started_plan_run()
        await self._step(run, "failed", StepFailed("tool_error", "it broke"))
        return await self.admin.wait_for_run(run.run_id)

    async def resolved(self):
        run = await self.halted()
        await self.admin.resolve_call(ResolveCall(run.run_id, 1, 1, "skip"))
        return run

    # Files

    async def backed_up(self) -> Path:
        await asyncio.to_thread(self.bench.stack.cli, "backup", path := self.new_path(), check=True)
        return path

    async def worker_file(self) -> Path:
        (root := self.new_path()).mkdir()
        tools = Path(__file__).with_name("noop_tools.py")
        (root / "worker.toml").write_text(f'root = "."\nworkspaces.w = "w"\nplans.tool_files = ["{tools}"]\n')
        (root / "w").mkdir()
        return root / "worker.toml"
