"""A fake engine that is ready to run jobs."""

from hashlib import sha256
from itertools import count

from msgspec.structs import replace

from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.routing import FollowEngines
from memind_domain.log.fold import fold_all
from memind_domain.routing import gate_settings
from memind_schemas.execution import ArtifactRef
from memind_schemas.routing import GatesConfigured
from memind_schemas.runs import RunAdmitted, WaitForRun
from memind_schemas.workers import (
    AttachArtifact,
    ClaimJobs,
    CommitJob,
    CompleteJob,
    Heartbeat,
    Lease,
    ReportApplied,
    StartJob,
)
from tests.support import ACTIVE_ROUTING
from tests.unit.fake_engine import FakeEngine

EXECUTORS = ("aider", "goosed")
LEASE_SECONDS = 30


def started_engine(name="e1", predecessor=None, kill_switch=False, **changes):
    """Return an engine that has just started with every gate setting open, except for `changes`."""
    everyone = ("*",)
    wide_open = {
        "execution_enabled": True,
        "executors": everyone,
        "allowed_tenants": everyone,
        "allowed_workspaces": everyone,
        "allowed_users": everyone,
        "worker_timeout_ms": 10**9,
    }
    settings = replace(gate_settings.settings_of(GatesConfigured()), **wide_open | changes)
    start = gate_settings.EngineStart(settings, predecessor.digests if predecessor else {})
    return gate_settings.RegisteredEngine(name, True, kill_switch, gate_settings.digests_of(settings), start)


def gates(**changes):
    """Return the command by which such an engine's settings take effect."""
    return FollowEngines((started_engine(**changes),))


class JobFixture(FakeEngine):
    """Has every gate open and one healthy worker, and has handled `requests`. Its methods act as that worker."""

    def __init__(self, *requests, **settings):
        super().__init__()
        self._claims = map(str, count())
        for request in (gates(**settings), ACTIVE_ROUTING, Heartbeat("w1", EXECUTORS), *requests):
            self.when(request)

    def claim(self, limit=1, **options):
        return self.when(ClaimJobs("w1", next(self._claims), EXECUTORS, limit, **options)).jobs

    def claim_and_start(self, **terms):
        (claimed,) = self.claim()
        self.when(StartJob(claimed.job_id, claimed.lease_token, **terms))
        return claimed

    def start_isolated(self, **terms):
        return self.claim_and_start(working_copy=True, isolated=True, **terms)

    def upload(self, claimed, name):
        artifact = ArtifactRef(claimed.job_id, name, "text/plain", 1, sha256(name.encode()).hexdigest())
        return self.when(AttachArtifact(claimed.job_id, claimed.lease_token, artifact))

    def commit(self, claimed, **details):
        return self.when(CommitJob(claimed.job_id, claimed.lease_token, **details))

    def applied(self, claimed, *conflicts):
        return self.when(ReportApplied("w1", claimed.job_id, claimed.attempt, not conflicts, conflicts))

    def restart(self):
        """Rebuild the state from the log, as a takeover does."""
        workers, self.state = self.state.workers, EngineState(self.state.position, self.state.new_token)
        self.state.update_workers(workers, self.now)
        for each in self.log:
            if isinstance(each.event, RunAdmitted):
                self.state.admissions.add_admission(each.time)
        for name, stream in sorted(fold_all(self.log).items(), key=lambda pair: pair[1].position):
            if getattr(stream.state, "is_open", False):
                self.state.put_stream(name, stream, self.moment.clock)
        self.state.recheck_jobs()

    def heartbeat(self, claimed):
        return self.when(Heartbeat("w1", EXECUTORS, (Lease(claimed.job_id, claimed.lease_token),)))

    def complete(self, claimed, outcome="succeeded", **details):
        return self.when(CompleteJob(claimed.job_id, claimed.lease_token, outcome, **details))

    def run(self, run_id="r1"):
        return self.when(WaitForRun(run_id, 0))

    def outcome(self, run_id="r1"):
        run = self.run(run_id)
        return run.status, run.reason

    def job(self, run_id="r1"):
        return self.stream(f"job/{run_id}:executor").state
