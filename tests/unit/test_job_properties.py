"""The job invariants hold under any interleaving of callers, workers, operators, time and restarts."""

from collections import Counter
from contextlib import suppress
from datetime import timedelta

from hypothesis import settings
from hypothesis.stateful import Bundle, RuleBasedStateMachine, invariant, multiple, rule
from hypothesis.strategies import booleans, integers, sampled_from

from memind_domain.handlers.engine_state import EngineState
from memind_domain.log.fold import fold_all
from memind_schemas import jobs
from memind_schemas.errors import Refusal
from memind_schemas.routing import SetRouting, StopExecution
from memind_schemas.runs import CancelRun, RunAdmitted, RunFinalized, WithdrawRun
from memind_schemas.workers import Heartbeat, ReleaseWorkspace, StartJob, WorkspaceHeld, WorkspaceReleased
from tests.support import active
from tests.unit.job_fixture import EXECUTORS, JobFixture

ACTIVE, PER_SUBJECT, PER_MINUTE = 4, 3, 5


class Jobs(RuleBasedStateMachine):
    runs, leases = Bundle("runs"), Bundle("leases")

    def __init__(self):
        super().__init__()
        self.engine = JobFixture(
            max_active_jobs=ACTIVE, max_active_jobs_per_subject=PER_SUBJECT, max_jobs_per_minute=PER_MINUTE
        )
        self.requests = {}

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

    @rule(target=leases, limit=integers(1, 3), start=booleans())
    def claim(self, limit, start):
        claimed = self.engine.claim(limit)
        for lease in claimed if start else ():
            self.act_as_worker(lease, "start")
        return multiple(*claimed)

    @rule(
        lease=leases, action=sampled_from(["start", "beat", "succeeded", "failed", "unconfirmed", "release"])
    )
    def act_as_worker(self, lease, action):
        before = self.engine.job(lease.request.run_id)
        with suppress(Refusal):
            match action:
                case "start":
                    self.engine.when(StartJob(lease.job_id, lease.lease_token))
                case "beat":
                    self.engine.heartbeat(lease)
                case "release":
                    self.engine.when(ReleaseWorkspace(lease.request.workspace, lease.job_id))
                case "unconfirmed":
                    self.engine.complete(lease, "failed", confirmed_stopped=False)
                case outcome:
                    self.engine.complete(lease, outcome, retryable=True)
        if not before.is_leased or before.attempt.number != lease.attempt:
            assert self.engine.job(lease.request.run_id) == before, "a lease that had ended changed the job"

    @rule(run_id=runs, command=sampled_from([CancelRun, WithdrawRun]))
    def cancel_or_withdraw(self, run_id, command):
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
        engine = self.engine
        engine.state = EngineState(engine.state.position, engine.state.new_token)
        for name, stream in sorted(fold_all(engine.log).items(), key=lambda pair: pair[1].position):
            engine.state.put_stream(name, stream, engine.moment.clock)
        engine.state.recheck_jobs()
        engine.when(Heartbeat("w1", EXECUTORS))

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
                case jobs.AttemptEnded() | WorkspaceReleased():
                    lock_owners = {
                        workspace: owner for workspace, owner in lock_owners.items() if owner.stream != stream
                    }
                    if not isinstance(event, jobs.JobRetryScheduled):
                        ended.add(stream)
                case RunAdmitted():
                    waiting[run_id] = execution.subject
                    admitted = [time for time in admitted if recorded.time - time < timedelta(minutes=1)]
                    admitted.append(recorded.time)
                    assert len(waiting) <= ACTIVE
                    assert max(Counter(waiting.values()).values()) <= PER_SUBJECT
                    assert len(admitted) <= PER_MINUTE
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
TestJobs.settings = settings(max_examples=100, stateful_step_count=40)
