"""A workspace with a worker's config file, and shortcuts that create, approve and run a plan in it."""

from pathlib import Path

from memind_schemas.execution import Authorization, PlanExecution
from memind_schemas.plan.graph import Target
from memind_schemas.plan.requests import CreatePlan
from memind_schemas.runs import StartRun
from tests.integration.worker.worker_fixture import WorkerFixture, toml, until
from tests.support import new_id
from tests.unit.plan import given

TOOLS = Path(__file__).with_name("tools.py")


def act(name, tool="act", *, until=None, **more):
    return given.call(name, tool, {"name": name, **({"until": until} if until else {})}, **more)


def invocation(plan, run_id=None, values=None, **terms):
    terms = {"user_id": "u1", "authorization": Authorization(granted=True)} | terms
    return StartRun.of_plan(
        run_id or new_id(), PlanExecution(plan.plan_id, plan.digest, values or {}, **terms)
    )


class PlanFixture(WorkerFixture):
    def __init__(self, folder, admin):
        super().__init__(folder, alias=new_id())
        self.admin = admin
        self.serve(tool_files=[TOOLS])

    def serve(self, **plans):
        self.file.write_text(
            f'root = "root"\nconcurrency = 8\nworkspaces.{self.alias} = "site"\nplans = {toml(plans)}\n'
        )

    def request(self, *nodes, wiring=None):
        wiring = wiring or " ".join(
            f"{a.id}>{b.id}" for a, b in zip((given.ENTRY, *nodes), nodes, strict=False)
        )
        target = Target("t1", self.alias, "a-model")
        return CreatePlan(new_id(), target, None, (given.ENTRY, *nodes), tuple(given.edges(wiring)))

    async def frozen(self, *nodes, wiring=None):
        plan = await self.admin.create_plan(self.request(*nodes, wiring=wiring))
        checked = await self.admin.freeze_plan(plan.plan_id)
        assert checked.state == "reviewable", checked.issues
        return checked

    async def approved(self, *nodes, wiring=None):
        plan = await self.frozen(*nodes, wiring=wiring)
        return await self.admin.approve_plan(await self.admin.get_plan(plan.plan_id))

    async def start(self, *nodes, wiring=None, **terms):
        return await self.admin.start_run(invocation(await self.approved(*nodes, wiring=wiring), **terms))

    async def outcome(self, run):
        run = await self.admin.wait_for_run(run.run_id, timeout=60)
        return run.status, run.reason

    @property
    def calls(self):
        file = self.workspace / "calls"
        return file.read_text().split() if file.exists() else []

    async def called(self, *names):
        await until(lambda: set(names) <= set(self.calls))

    async def holds(self):
        return [
            hold for hold in (await self.admin.get_fleet()).held_workspaces if hold.workspace == self.alias
        ]
