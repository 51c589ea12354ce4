"""The status of the gates, compared with what the engine decides about real runs."""

from itertools import count, product

from hypothesis import example, settings
from hypothesis import given as for_any
from hypothesis import strategies as st
from msgspec.structs import replace

from memind_domain.log.fold import fold_all
from memind_domain.routing import bucket
from memind_domain.routing.gate_status import enabled_without_worker, gate_statuses
from memind_domain.routing.gates import RATE_WINDOW
from memind_schemas.plan.requests import CreatePlan, FreezePlan
from memind_schemas.routing import StopExecution
from memind_schemas.runs import CODE_RUN, PLAN_RUN, RunAdmitted, Workflow
from memind_schemas.workers import Heartbeat
from tests.integration.plans.plan_fixture import invocation
from tests.support import ACTIVE_ROUTING, active, new_id
from tests.unit.job_fixture import gates
from tests.unit.plan import given
from tests.unit.plan.test_dispatch import PlanEngine

WORKFLOWS = (CODE_RUN, "other-v1")
EXECUTORS = ("aider", "goosed", "openhands", "tool:echo")
WORKSPACES = ("site-a", "site-b")
USERS = ("u1", "u2", *(next(u for u in map("u{}".format, count()) if bucket(w, u) == 0) for w in WORKFLOWS))


class Deployment(PlanEngine):
    def routing(self):
        return self.stream("routing/current").state

    def set_routing(self, **changes):
        self.when(replace(ACTIVE_ROUTING, expected_version=self.routing().version, **changes))

    def approved_plan(self, workspace="site-a"):
        name, target = new_id(), replace(given.TARGET, workspace=workspace)
        nodes, edges = (given.ENTRY, given.call("a")), tuple(given.edges("start>a"))
        self.when_optimistic(CreatePlan(name, target, None, nodes, edges))
        self.when_optimistic(FreezePlan(name))
        return self.when(given.approval(self.stream(f"plan/{name}").state))

    def status(self):
        """From the log and the heartbeats, as the api computes it."""
        streams = fold_all(self.log)
        open_runs = sum(name.startswith("run/") and each.state.is_open for name, each in streams.items())
        admitted = sum(type(e.event) is RunAdmitted and e.time > self.now - RATE_WINDOW for e in self.log)
        return gate_statuses(self.routing(), list(self.state.workers), open_runs, admitted, self.now)

    def closed(self):
        return {each.gate: each.detail for each in self.status() if each.state == "closed"}

    def every_kind_of_run(self):
        for workflow, executor, user, workspace in product(WORKFLOWS, EXECUTORS, USERS, WORKSPACES):
            request = active(user=user, executor=executor, workspace=workspace)
            yield replace(request, workflow=Workflow(workflow, 1))
        for plan, user in product(map(self.approved_plan, WORKSPACES), USERS):
            yield invocation(plan, user_id=user)


def test_a_worker_that_offers_a_plans_tool_opens_worker_health_for_plans():
    deployment = Deployment(executors=("plan",))
    assert deployment.closed() == {}
    assert (
        enabled_without_worker(deployment.routing().gates, list(deployment.state.workers), deployment.now)
        == []
    )
    assert deployment.when(invocation(deployment.approved_plan())).status == "waiting"

    deployment.when(Heartbeat("w1", ("aider",)))
    assert deployment.closed().keys() == {"worker_health"}
    assert enabled_without_worker(
        deployment.routing().gates, list(deployment.state.workers), deployment.now
    ) == ["plan"]


def test_the_routing_mode_does_not_stop_plan_runs():
    deployment = Deployment(executors=("plan",))
    deployment.set_routing(mode="off")
    assert deployment.closed() == {}
    [partial] = (each for each in deployment.status() if each.partial)
    assert partial.detail.endswith("no code run passes, because the mode is off")
    assert deployment.when(invocation(deployment.approved_plan())).status == "waiting"


def test_a_halted_plan_run_counts_against_the_limit_although_it_has_no_job():
    deployment = Deployment(max_active_jobs=1)
    run = deployment.when(invocation(deployment.approved_plan()))
    deployment.claim_and_start()
    deployment.wait(3600)
    assert deployment.outcome(run.run_id)[0] == "halted"
    assert deployment.when(active()).decision.closed_gates == ("admission",)
    assert deployment.closed() == {
        "admission": "a limit is reached; raise it with `gates set --max-active-jobs`"
    }


def test_only_a_limit_that_load_has_reached_is_temporary():
    def admission(**limits):
        deployment = Deployment(**limits)
        deployment.when(active())
        return deployment.status()[-1].state, deployment.status()[-1].temporary

    assert admission(max_active_jobs=1) == admission(max_jobs_per_minute=1) == ("closed", True)
    assert admission(max_active_jobs=0) == admission(allowed_tenants=()) == ("closed", False)


def subsets(*names):
    return st.lists(st.sampled_from(names), unique=True, max_size=3).map(tuple)


def some_of(**options):
    """Up to three of these options. The rest stay open, so that many examples close one gate or none."""
    option = st.one_of(st.tuples(st.just(name), values) for name, values in options.items())
    return st.lists(option, max_size=3).map(dict)


SETTINGS = some_of(
    kill_switch=st.booleans(),
    execution_enabled=st.booleans(),
    executors=subsets("aider", "goosed", "plan", "*"),
    allowed_tenants=subsets("t1", "*"),
    allowed_workspaces=subsets(*WORKSPACES, "*"),
    allowed_users=subsets("u1", "u2", "*"),
    max_active_jobs=st.integers(0, 3),
    max_active_jobs_per_subject=st.integers(0, 3),
    max_jobs_per_minute=st.integers(0, 3),
    worker_timeout_ms=st.just(1000),
)
ROUTING = st.builds(
    lambda mode, rest: {"mode": mode} | rest,
    st.sampled_from(["active", "canary", "canary", "shadow", "off"]),
    some_of(
        workflow_allowlist=subsets(*WORKFLOWS, PLAN_RUN),
        user_allowlist=subsets("u1", "u2"),
        rollout_percent=st.sampled_from([1, 50, 100]),
        execution_enabled=st.booleans(),
    ),
)
WORKERS = st.lists(
    st.tuples(subsets("aider", "goosed", "tool:echo"), st.none() | subsets(*WORKSPACES)),
    min_size=1,
    max_size=3,
)
HISTORY = st.lists(st.sampled_from(["code run", "plan run", "halt", "a minute"]), max_size=3)


@settings(max_examples=200)
@for_any(SETTINGS, ROUTING, WORKERS, HISTORY, st.sampled_from([0, 0, 2, 60]))
@example({"executors": ("plan",)}, {}, [(("tool:echo",), None)], [], 0)
@example({"max_active_jobs": 1}, {}, [(("aider",), None)], ["plan run", "halt"], 0)
@example({}, {"mode": "canary", "rollout_percent": 1}, [(("aider",), None)], [], 0)
@example({}, {"mode": "off"}, [(("tool:echo",), None)], [], 0)
@example({"allowed_workspaces": ("site-a",)}, {}, [(("aider",), ("site-b", "site-a"))], [], 0)
@example({"max_jobs_per_minute": 1}, {}, [(("aider",), None)], ["code run"], 0)
@example({"allowed_workspaces": ("site-a",)}, {}, [(("aider",), ("site-b",))], [], 0)
@example(
    {"allowed_users": ("u1",)}, {"mode": "canary", "user_allowlist": ("u2",)}, [(("aider",), None)], [], 0
)
def test_no_gate_is_closed_exactly_when_the_engine_admits_some_run(
    options, routing, workers, history, seconds
):
    deployment = Deployment()
    for action in history:
        if action == "code run":
            deployment.when(active())
        elif action == "plan run":
            deployment.when(invocation(deployment.approved_plan()))
        elif action == "halt":
            deployment.when(StopExecution())
            deployment.wait()
            deployment.set_routing()
        else:
            deployment.wait(60)
    deployment.when(gates(**options))
    deployment.set_routing(**routing)
    for number, (executors, workspaces) in enumerate(workers, 1):
        deployment.when(Heartbeat(f"w{number}", executors, (), workspaces))
    deployment.wait(seconds)

    closed, declined = deployment.closed(), []
    for request in deployment.every_kind_of_run():
        run = deployment.when(request)
        if run.status != "declined":
            assert closed == {}
            return
        # The status does not count a user's own runs, so it knows that limit only when it is 0.
        causes = [each for each in run.gating.explanations if "PER_SUBJECT" not in each or "(0)" in each]
        declined.append({each.partition(":")[0] for each in causes})
    assert closed.keys() in declined
