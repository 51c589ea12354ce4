"""The job invariants hold under any interleaving of callers, workers, operators, time and restarts."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

from hypothesis import settings
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, multiple, rule
from hypothesis.strategies import integers, sampled_from

from memind_schemas import jobs
from memind_schemas.errors import Refusal
from memind_schemas.routing import SetRouting, StopExecution
from memind_schemas.runs import CancelRun, FallbackDeferred, RunAdmitted, RunFinalized, WithdrawRun
from memind_schemas.workers import ReleaseWorkspace, StartJob, WorkspaceHeld, WorkspaceReleased
from tests.support import active
from tests.unit.job_fixture import EXECUTORS, JobFixture

ACTIVE, PER_SUBJECT, PER_MINUTE = 4, 3, 5
STARTS = {
    "start in place": {},
    "start on a copy": {"working_copy": True},
    "start isolated": {"working_copy": True, "isolated": True},
}
OTHER_ACTIONS = ["beat", "commit", "succeeded", "failed", "unconfirmed", "release"]


class Jobs(RuleBasedStateMachine):
    runs, leases = Bundle("runs"), Bundle("leases")

    def __init__(self):
        super().__init__()
        self.engine = JobFixture(
            apply_timeout_ms=45_000,
            max_active_jobs=ACTIVE,
            max_active_jobs_per_subject=PER_SUBJECT,
            max_jobs_per_minute=PER_MINUTE,
        )
        self.requests = {}
        self.unconfirmed, self.cancelled, self.committing_leases = set(), set(), []

    @rule(
        target=runs,
        user=sampled_from("uv"),
        workspace=sampled_from("ab"),
        executor=sampled_from(EXECUTORS),
        attempts=integers(1, 3),
        copies=integers(1, 3),
    )
    def start_runs(self, user, workspace, executor, attempts, copies):
        for _ in range(copies):
            run_id = f"r{len(self.requests)}"
            terms = {
                "workspace": workspace,
                "executor": executor,
                "max_attempts": attempts,
                "timeout_ms": 50_000,
            }
            self.requests[run_id] = active(run_id, user=user, **terms)
            self.engine.when(self.requests[run_id])
        return run_id

    @rule(target=leases, limit=integers(1, 3), action=sampled_from(["beat", *STARTS, "start isolated"]))
    def claim(self, limit, action):
        claimed = self.engine.claim(limit)
        for lease in claimed:
            self.act_as_worker(lease, action)
        return multiple(*claimed)

    @rule(
        target=leases,
        start=sampled_from(["start isolated", *STARTS]),
        then=sampled_from(["commit", "failed", "unconfirmed"]),
        cancel=sampled_from([False, False, True]),
    )
    def run_an_attempt(self, start, then, cancel):
        """A shortcut to a commit or the end of an attempt, which single steps seldom reach."""
        claimed = self.engine.claim()
        for lease in claimed:
            self.act_as_worker(lease, start)
            self.act_as_worker(lease, then)
            if cancel:
                self.cancel_or_withdraw(lease.request.run_id, CancelRun)
        return multiple(*claimed)

    @rule(lease=leases, action=sampled_from([*STARTS, *OTHER_ACTIONS]))
    def act_as_worker(self, lease, action):
        before = self.engine.job(lease.request.run_id)
        with suppress(Refusal):
            match action:
                case "beat":
                    self.engine.heartbeat(lease)
                case "release":
                    self.engine.when(ReleaseWorkspace(lease.request.workspace, lease.job_id))
                case "unconfirmed":
                    self.engine.complete(lease, "failed", confirmed_stopped=False)
                    if self.engine.events and before.status == "running":
                        self.unconfirmed.add(lease.request.run_id)
                case "commit":
                    self.engine.commit(lease)
                    self.committing_leases.append(lease)
                case "succeeded" | "failed":
                    self.engine.complete(lease, action, retryable=True)
                case _:
                    self.engine.when(StartJob(lease.job_id, lease.lease_token, **STARTS[action]))
        if not before.has_live_lease or before.attempt.token != lease.lease_token:
            assert self.engine.job(lease.request.run_id) == before, "a lease that had ended changed the job"

    @rule(lease=leases, conflicts=sampled_from([(), ("index.html",)]))
    def report_applied(self, lease, conflicts):
        with suppress(Refusal):
            self.engine.applied(lease, *conflicts)

    @rule(run_id=runs, command=sampled_from([CancelRun, WithdrawRun]))
    def cancel_or_withdraw(self, run_id, command):
        if command is CancelRun and self.engine.run(run_id).status == "waiting":
            self.cancelled.add(run_id)
        with suppress(Refusal):
            self.engine.when(command(run_id))

    @rule(change=sampled_from(["active", "active", "off", "stop"]))
    def change_routing(self, change):
        version = self.engine.stream("routing/current").state.version
        self.engine.when(
            StopExecution(True) if change == "stop" else SetRouting(version, change, execution_enabled=True)
        )

    @rule(seconds=sampled_from([0, 2, 20, 31]))
    def wait(self, seconds):
        self.engine.wait(seconds)

    @rule()
    def restart(self):
        self.engine.restart()

    @invariant()
    def a_commit_is_final(self):
        committed = set()
        for recorded in self.engine.log:
            match event := recorded.event:
                case jobs.JobCommitted():
                    assert recorded.stream not in committed
                    committed.add(recorded.stream)
                case jobs.ChangesApplied() | jobs.RecoveryRequested():
                    assert recorded.stream in committed
                case _ if recorded.stream in committed:
                    assert isinstance(event, jobs.JobSucceeded) or (
                        isinstance(event, jobs.JobFailed) and event.reason == "apply_incomplete"
                    ), "a job was stopped, retried or cancelled after its commit"
        for lease in self.committing_leases:
            assert self.engine.commit(lease).committed

    @invariant()
    def native_may_run_only_after_no_effect(self):
        with_effects, unfenced, applying = set(self.unconfirmed), set(), {}
        for recorded in self.engine.log:
            run_id = recorded.stream.partition("/")[2].partition(":")[0]
            match event := recorded.event:
                case jobs.JobStarted():
                    with_effects |= set() if event.isolated else {run_id}
                    unfenced |= set() if event.fenced else {run_id}
                case jobs.JobCommitted():
                    with_effects.add(run_id)
                    applying[run_id] = self.requests[run_id].execution.workspace
                case jobs.AttemptEnded():
                    with_effects |= {run_id} if run_id in unfenced and not event.by_worker else set()
                    unfenced.discard(run_id)
                    applying.pop(run_id, None)
                case RunFinalized() if self.engine.run(run_id).native_may_run:
                    assert run_id not in with_effects | self.cancelled
                    assert self.requests[run_id].execution.workspace not in applying.values()
                case RunFinalized(status="failed" | "cancelled"):
                    assert run_id in with_effects | self.cancelled, "Native could have run it"

    @invariant()
    def the_log_is_consistent(self):
        """Check the events directly, because the fold is part of what is being tested."""
        lock_owners, attempts, waiting, admitted, ended, started = {}, Counter(), {}, [], set(), set()
        for recorded in self.engine.log:
            event, stream = recorded.event, recorded.stream
            assert stream not in ended, "an event followed the end of its stream"
            run_id = stream.partition("/")[2].partition(":")[0]
            execution = self.requests[run_id].execution if run_id in self.requests else None
            match event:
                case jobs.JobLeased() | WorkspaceHeld():
                    assert lock_owners.setdefault(execution.workspace, recorded) is recorded, (
                        "two jobs in one workspace"
                    )
                    attempts[run_id] += isinstance(event, jobs.JobLeased)
                    assert attempts[run_id] <= execution.max_attempts
                case jobs.JobStarted():
                    assert lock_owners[execution.workspace].stream == stream
                    started.add(run_id)
                case jobs.AttemptEnded() | jobs.UnstartedLeaseExpired() | WorkspaceReleased():
                    lock_owners = {
                        workspace: owner for workspace, owner in lock_owners.items() if owner.stream != stream
                    }
                    attempts[run_id] -= isinstance(event, jobs.UnstartedLeaseExpired)
                    if not isinstance(event, jobs.JobRetryScheduled | jobs.UnstartedLeaseExpired):
                        ended.add(stream)
                case RunAdmitted():
                    waiting[run_id] = execution.subject
                    admitted = [time for time in admitted if recorded.time - time < timedelta(minutes=1)]
                    admitted.append(recorded.time)
                    assert len(waiting) <= ACTIVE
                    assert max(Counter(waiting.values()).values()) <= PER_SUBJECT
                    assert len(admitted) <= PER_MINUTE
                case FallbackDeferred():
                    waiting.pop(run_id, None)
                case RunFinalized():
                    assert not (event.status == "declined" and run_id in started), (
                        "a started run was declined"
                    )
                    assert run_id not in waiting or f"job/{run_id}:executor" in ended
                    waiting.pop(run_id, None)
                    ended.add(stream)

    def teardown(self):
        """With no further commands, every run eventually ends."""
        for _ in range(8):
            self.engine.wait(400)
        assert {self.engine.run(run_id).status for run_id in self.requests} <= {
            "succeeded",
            "failed",
            "cancelled",
            "declined",
        }


TestJobs = Jobs.TestCase
TestJobs.settings = settings(max_examples=200, stateful_step_count=40)
