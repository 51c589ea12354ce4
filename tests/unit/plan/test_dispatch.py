"""Plan runs and code runs that share an engine, under any order of worker actions, operator actions and timeouts."""

from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given as for_any
from hypothesis import settings
from hypothesis import strategies as st

from memind_domain.handlers import authoring
from memind_domain.handlers.optimistic import OptimisticUnitOfWork
from memind_domain.handlers.plans import AppendIfUnchanged
from memind_domain.handlers.restore import RecordRestore
from memind_domain.job import Job
from memind_domain.log.fold import fold_all
from memind_domain.plan import catalogue
from memind_schemas.errors import Refusal
from memind_schemas.plan.catalogue import UpdateCatalogue
from memind_schemas.plan.ops import Edit, SetNodePhase
from memind_schemas.plan.requests import CreatePlan, EditPlan, FreezePlan, WithdrawApproval
from memind_schemas.plan.steps import StepSucceeded
from memind_schemas.restore import FinishRestore
from memind_schemas.routing import SetRouting, StopExecution
from memind_schemas.runs import CancelRun, ResumeRun, WithdrawRun
from memind_schemas.workers import ClaimJobs, Heartbeat, StartJob
from tests.integration.plans.plan_fixture import invocation
from tests.support import active, new_id, refused
from tests.unit.job_fixture import LEASE_SECONDS, JobFixture
from tests.unit.plan import given
from tests.unit.test_doubt import RESTORE, reopen, resolve

EXECUTORS = ("aider", "tool:echo")
RUNS = ("p1", "p2", "code")


class PlanEngine(JobFixture):
    """A fake engine that also takes the plan commands, which run under optimistic concurrency."""

    def __init__(self, **settings):
        super().__init__(Heartbeat("w1", EXECUTORS), **settings)
        self.when_optimistic(UpdateCatalogue(given.TOOLS))

    def decide(self, request):
        names = (catalogue.STREAM, f"plan/{getattr(request, 'plan_id', '')}")
        uow = OptimisticUnitOfWork(
            {name: self.stream(name) for name in names}, 0, "agent", self.now, given.CHECKS
        )
        return authoring.handle(request, uow), AppendIfUnchanged(uow.changed, uow.events, uow.read_sequences)

    def when_optimistic(self, request):
        reply, decided = self.decide(request)
        self.when(decided)
        return reply

    def start_plan(self, name, *chain, wiring=None):
        return self.when(invocation(self.approve_plan(name, *chain, wiring=wiring), name))

    def approve_plan(self, name, *chain, wiring=None):
        """Join the nodes by `wiring`, or in a line or, without any, three calls at once and then a fourth."""
        safe = given.call("a", replaySafe=True, onIndeterminate="retry")
        nodes = (
            given.ENTRY,
            *(chain or (safe, given.call("b"), given.call("c"), given.join("j"), given.call("d"))),
        )
        line = wiring or " ".join(f"{one.id}>{other.id}" for one, other in pairwise(nodes))
        edges = tuple(given.edges(line if chain else "start>a start>b start>c a>j b>j c>j j>d"))
        self.when_optimistic(CreatePlan(name, given.TARGET, None, nodes, edges))
        self.when_optimistic(FreezePlan(name))
        return self.when(given.approval(self.stream(f"plan/{name}").state))

    def claim(self, limit=1):
        return self.when(ClaimJobs("w1", new_id(), EXECUTORS, limit)).jobs

    def succeed(self, claimed):
        return self.complete(claimed, **{"result": StepSucceeded({})} if claimed.request.step else {})


def test_a_withdrawn_plan_run_is_declined_only_once_the_committed_job_in_its_workspace_has_ended():
    engine = PlanEngine()
    engine.when(active("code", workspace=given.TARGET.workspace))
    claimed = engine.start_isolated()
    engine.commit(claimed)
    engine.start_plan("p1")
    for _ in range(2):
        with refused("already_started", "wait"):
            engine.when(WithdrawRun("p1"))
    assert engine.outcome("p1") == ("waiting", None)
    engine.applied(claimed)
    assert (engine.outcome("p1"), engine.claim()) == (("declined", "withdrawn"), [])


def test_admission_counts_a_plan_run_once_however_many_steps_are_running():
    engine = PlanEngine(max_active_jobs=2)
    assert [engine.start_plan(name).status for name in ("p1", "p2", "p3")] == [
        "waiting",
        "waiting",
        "declined",
    ]
    assert engine.stream("plan/p3").state.run_id is None


def test_an_emergency_stop_that_cancels_leaves_the_run_halted_and_its_call_indeterminate():
    engine = PlanEngine()
    engine.start_plan("p1")
    engine.claim()
    unsafe = engine.claim_and_start()
    engine.when(StopExecution(cancel_running=True))
    engine.wait()
    assert engine.heartbeat(unsafe).cancel == [unsafe.job_id]
    engine.complete(unsafe, "cancelled")
    assert engine.outcome("p1") == ("halted", "gate_closed")
    assert engine.stream("execution/p1").state.frames[unsafe.request.step.frame].status == "indeterminate"


@pytest.mark.parametrize(
    "meanwhile",
    [
        EditPlan("p1", (Edit("o1", SetNodePhase("a", "work")),)),
        UpdateCatalogue(remove_tools=("echo",)),
    ],
)
def test_a_freeze_commits_only_if_the_plan_and_catalogue_did_not_change_during_validation(meanwhile):
    engine = PlanEngine()
    engine.when_optimistic(
        CreatePlan("p1", given.TARGET, None, (given.ENTRY, given.call("a")), tuple(given.edges("start>a")))
    )
    reply, decided = engine.decide(FreezePlan("p1"))
    engine.when_optimistic(meanwhile)
    assert (reply.state, engine.when(decided).recorded) == ("reviewable", False)
    assert engine.stream("plan/p1").state.state == "editable"


def test_a_halted_run_keeps_its_workspace_until_it_is_cancelled():
    engine = PlanEngine()
    engine.start_plan("p1")
    for claimed in [engine.claim_and_start() for _ in "abc"]:
        engine.complete(claimed, "failed", error_code="tool_error", result=given.BROKEN)
    engine.start_plan("p2")
    assert (engine.outcome("p1"), list(engine.claim())) == (("halted", "node_failed"), [])
    engine.when(CancelRun("p1"))
    assert [engine.stream(f"job/{each.job_id}").state.run_id for each in engine.claim()] == ["p2"]


@pytest.mark.parametrize("resolution", ["succeeded", "failed", "native", "resume"])
@pytest.mark.parametrize("began", [False, True])
def test_a_plan_run_in_doubt_starts_no_step_until_an_operator_decides(began, resolution):
    engine = PlanEngine()
    engine.start_plan("p1")
    if began:
        engine.claim_and_start()
    engine.when(RESTORE)
    reopen(engine)
    engine.wait(LEASE_SECONDS)
    for command in (WithdrawRun("p1"), ResumeRun("p1")):
        with pytest.raises(Refusal, match="doubts"):
            engine.when(command)
    assert (engine.claim(), engine.outcome("p1")) == ([], ("halted", "gate_closed"))
    if began and resolution == "native":
        with refused("invalid_request", "had effects"):
            resolve(engine, resolution, "p1")
        return
    resolve(engine, resolution, "p1")
    if resolution == "resume":
        engine.when(ResumeRun("p1"))
        assert engine.claim()
    else:
        assert engine.outcome("p1") == (resolution.replace("native", "declined"), "restored")
        still_open = [name for name in engine.state.open if "p1" in name]
        assert still_open == (["hold/p1:step-1-1/1"] if began else [])  # a tool cannot be fenced


def test_a_step_cannot_succeed_without_its_result():
    engine = PlanEngine()
    engine.start_plan("p1")
    with refused("invalid_request", "result"):
        engine.complete(engine.claim_and_start())


ACTIONS = ["claim", "claim", "start", "start", "start", "succeed", "succeed", "succeed", "drop", "expire"]
ACTIONS += ["restart", "stop", "reopen", "resume", "cancel", "withdraw"]


@settings(max_examples=150)
@for_any(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 5)), min_size=15, max_size=60))
def test_one_run_at_a_time_has_the_workspace_and_no_unsafe_call_starts_twice(actions):
    engine, held = PlanEngine(), []
    engine.start_plan("p1")
    engine.when(active("code", workspace=given.TARGET.workspace))
    engine.start_plan("p2")
    for action, number in actions:
        with suppress(Refusal):
            act(engine, action, number, held)
        jobs = [stream.state for stream in engine.state.open.values() if isinstance(stream.state, Job)]
        assert len({job.run_id for job in jobs if job.is_leased}) <= 1
        for run_id in RUNS:
            assert (engine.run(run_id).status == "waiting") == any(job.run_id == run_id for job in jobs)

    jobs = [stream.state for stream in fold_all(engine.log).values() if isinstance(stream.state, Job)]
    unsafe = [
        job.idempotency_key
        for job in jobs
        if job.ever_started and job.dispatch.step and job.dispatch.step.node != "a"
    ]
    assert len(unsafe) == len(set(unsafe))

    for run_id in RUNS:
        engine.when(CancelRun(run_id))
    engine.wait(LEASE_SECONDS + 1)
    assert all(name.startswith(("routing/", "catalogue/", "hold/")) for name in engine.state.open)
    assert all(
        name.startswith("hold/") for name in engine.state.scheduler.queue.lock_owners(given.TARGET.workspace)
    )


def act(engine, action, number, held):
    run_id, claimed = RUNS[number % len(RUNS)], held[number % len(held)] if held else None
    match action:
        case "claim":
            held += engine.claim(number + 1)
        case "start" if claimed:
            engine.when(StartJob(claimed.job_id, claimed.lease_token))
        case "succeed" if claimed:
            engine.when(StartJob(claimed.job_id, claimed.lease_token))
            held.remove(claimed)
            engine.succeed(claimed)
        case "drop" if claimed:
            held.remove(claimed)
            engine.complete(claimed, "cancelled")
        case "expire":
            held.clear()
            engine.wait(LEASE_SECONDS + 1)
        case "restart":
            engine.restart()
        case "stop":
            engine.when(StopExecution(cancel_running=number > 2))
            engine.wait()
        case "reopen":
            engine.when(
                SetRouting(engine.stream("routing/current").state.version, "active", execution_enabled=True)
            )
        case "resume" | "cancel" | "withdraw":
            engine.when({"resume": ResumeRun, "cancel": CancelRun, "withdraw": WithdrawRun}[action](run_id))


def restore_and_reopen(engine, **finish):
    last_event_at = engine.now
    engine.wait(60)
    engine.when(RecordRestore(new_id(), "restored_backup", last_event_at), "engine")
    engine.when(FinishRestore("checked", **finish))
    engine.when(SetRouting(engine.stream("routing/current").state.version, "active", execution_enabled=True))
    engine.when(Heartbeat("w1", EXECUTORS))


def test_a_plan_that_may_have_run_before_a_restore_needs_a_new_approval():
    engine = PlanEngine()
    plan = engine.approve_plan("p1")
    for keep_approvals in (False, True):  # a later restore does not bring a void approval back
        restore_and_reopen(engine, keep_approvals=keep_approvals)
        with refused("version_conflict", "before the log was restored"):
            engine.when(invocation(plan, "r1"))
    engine.when(WithdrawApproval("p1", plan.digest, "restored"), "ada")
    engine.when(given.approval(engine.stream("plan/p1").state), "ada")
    assert engine.when(invocation(plan, "r1")).status == "waiting"


def test_an_operator_can_keep_the_approvals_after_a_restore_that_lost_nothing():
    engine = PlanEngine()
    plan = engine.approve_plan("p1")
    restore_and_reopen(engine, keep_approvals=True)
    assert engine.when(invocation(plan, "r1")).status == "waiting"
