"""What counts towards the canary's verdict, and the guard's rules."""

from itertools import count

import msgspec
import pytest
from msgspec.structs import replace

from memind_domain.canary import outcomes, verdict
from memind_domain.canary.lag import RecentHeads
from memind_domain.canary.outcomes import EXCLUDED, FAILED_VALIDATION, SUCCEEDED, NativeSample, Outcome
from memind_domain.canary.state import MAX_TASK_TYPES, Canary
from memind_domain.evidence import run_evidence, streams
from memind_domain.handlers.canary import RecordGuardLag, TripGuard
from memind_domain.routing import gates
from memind_domain.routing.gate_status import gate_statuses
from memind_schemas.canary import GuardReopened, GuardTripped, ReopenGuard, ValidationFailed
from memind_schemas.codec import decoder, encode
from memind_schemas.portal import HandoffConcluded, HandoffOrigin, PortalEvent
from memind_schemas.routing import RoutingSet, SetRouting, StopExecution
from memind_schemas.runs import CODE_RUN, PLAN_RUN, CancelRun
from memind_schemas.validation import Check, ObserveValidation
from ops import portal_events
from tests.support import active, observing, refused
from tests.unit.fake_engine import NOW
from tests.unit.job_fixture import JobFixture


class Evidence:
    """A `Canary` that is stored and read again after each step, if `stored` is set."""

    def __init__(self, native_runs=500, stored=False):
        self.canary, self.stored, self.positions = Canary(enabled_executors=("*",)), stored, count(1)
        self.native(native_runs)

    def native(self, runs, one_in=20, task_type="page_data"):
        for number in range(runs):
            outcome = Outcome("failed", "failed") if number % one_in == 0 else SUCCEEDED
            self.canary.revise_native(None, NativeSample(task_type, outcome, 10), NOW)

    def handoff(self, failed=False, user=None, workspace=None, **fields):
        position = next(self.positions)
        origin = HandoffOrigin(position, workspace or f"w{position}", user or f"u{position}")
        status, reason = ("failed", "agent_failed") if failed else ("succeeded", None)
        event = replace(
            HandoffConcluded(1, "page_data", status, reason, (), 40, "aider", origin=origin), **fields
        )
        self.canary.add_handoff(event)
        if self.stored:
            self.canary = decoder(Canary).decode(encode(self.canary))
        return event

    def handoffs(self, runs, failed=False, **fields):
        return [self.handoff(failed, **fields) for _ in range(runs)]

    def route(self, percent, workflows=(CODE_RUN,)):
        self.canary.apply_routing_event(
            RoutingSet(1, "canary", workflows, 0, percent, True), next(self.positions)
        )

    def judge(self, only=None):
        run_ids = {position: f"run-{position}" for position in verdict.example_positions(self.canary)}
        return verdict.judge(self.canary, run_ids, 0, 0, only)

    @property
    def aider(self):
        return self.judge("aider").executors[0]


def validation(run_id, observation_id="o1", status="failed"):
    return ObserveValidation(
        "page-data-validation-observation-v1", run_id, observation_id, (Check("c", status),)
    )


def concluded(engine):
    return [each.event for each in engine.log if isinstance(each.event, HandoffConcluded)]


def finding(epoch=0):
    evidence = Evidence()
    evidence.handoffs(6, failed=True)
    (found,) = verdict.findings(evidence.judge())
    return TripGuard(replace(found, epoch=epoch))


def test_failing_handoffs_are_worse_and_healthy_ones_become_no_worse():
    bad, good = Evidence(), Evidence()
    assert bad.judge().verdict == "inconclusive"
    bad.handoffs(6, failed=True)
    assert (bad.judge().verdict, bad.aider.handoffs.failure_reasons) == ("worse", {"agent_failed": 6})
    good.handoffs(5)
    assert good.judge().verdict == "inconclusive"
    good.handoffs(100)
    assert good.judge().verdict == good.aider.task_types[0].verdict == "no_worse"


def test_without_native_samples_the_floor_can_give_worse_but_never_no_worse():
    evidence = Evidence(native_runs=0)
    evidence.handoffs(1000)
    assert (evidence.judge().verdict, evidence.aider.baseline.source) == ("inconclusive", "floor")
    evidence.handoffs(10, failed=True)
    assert evidence.judge().verdict == "worse"


def test_handoffs_are_compared_with_native_on_their_own_task_types():
    evidence = Evidence(native_runs=2000)
    evidence.native(200, one_in=2, task_type="hard")
    for number in range(200):
        evidence.handoff(failed=number % 2 == 0, task_type="hard")
    assert (evidence.judge().verdict, evidence.aider.baseline.success_rate) == ("inconclusive", 0.5)


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"native_may_run": True}, Outcome("failed", "agent_failed")),
        ({"status": "succeeded", "reason": None, "validation_failed": True}, FAILED_VALIDATION),
        ({"status": "cancelled", "reason": "cancel_requested"}, EXCLUDED),
        ({"status": "cancelled", "reason": "emergency_stop", "native_may_run": True}, EXCLUDED),
        ({"reason": "workspace_conflict", "native_may_run": True}, EXCLUDED),
        ({"reason": "worker_stopped", "native_may_run": True}, EXCLUDED),
        ({"reason": "apply_incomplete", "met_conflict": True}, EXCLUDED),
        ({"reason": "apply_incomplete"}, Outcome("failed", "apply_incomplete")),
        ({"status": "declined"}, None),
        ({"origin": None}, None),
    ],
)
def test_what_a_handoff_counts_as(fields, outcome):
    evidence = Evidence()
    assert outcomes.of_handoff(evidence.handoff(failed=True, **fields)) == outcome
    counted = sum(each.counted_failures for each in evidence.judge().executors)
    assert counted == (outcome not in (None, EXCLUDED))


def test_what_a_native_run_counts_as():
    def evidence(status="succeeded", released_earlier=False, **decision):
        run = run_evidence.RunEvidence()
        for report in portal_events.native("r", status), portal_events.decision("r", **decision):
            recorded = streams.record(msgspec.convert(report, PortalEvent), NOW)
            run = run_evidence.evolve(
                run, replace(recorded, for_verdict=msgspec.UNSET) if released_earlier else recorded, 1
            )
        return run

    assert outcomes.native_sample(evidence()).outcome == SUCCEEDED
    assert outcomes.native_sample(evidence("cancelled")).outcome == EXCLUDED
    assert (
        outcomes.native_sample(run_evidence.with_failed_validation(evidence())).outcome == FAILED_VALIDATION
    )
    rescue = run_evidence.with_handoff(evidence(), Evidence().handoff(failed=True, native_may_run=True), NOW)
    for run in rescue, evidence(synthetic=True), evidence(released_earlier=True):
        assert outcomes.native_sample(run) is None


def test_proposals_are_shown_apart_and_not_judged():
    evidence = Evidence()
    evidence.handoffs(50, failed=True, proposal=True)
    aider = evidence.aider
    assert (aider.verdict, aider.proposals.failed, aider.handoffs.failed) == ("inconclusive", 50, 0)


def test_late_validation_failures_turn_successes_into_failures():
    evidence = Evidence()
    for event in evidence.handoffs(100)[-6:]:
        evidence.canary.fail_validation(event)
    figures = evidence.aider.handoffs
    assert (evidence.aider.verdict, evidence.aider.counted_runs) == ("worse", 100)
    assert (figures.succeeded, figures.failure_reasons) == (94, {"validation_failed": 6})


def test_validations_that_arrive_together_are_not_a_sudden_change():
    evidence = Evidence()
    for event in evidence.handoffs(600)[::25]:
        evidence.canary.fail_validation(event)
    assert (evidence.aider.verdict, evidence.aider.counted_failures) == ("no_worse", 24)


def test_very_late_validation_failures_of_a_busy_user_count_only_as_much_as_its_runs():
    evidence, busy = Evidence(), []
    for _ in range(100):
        evidence.handoff()
        busy += evidence.handoffs(9, user="busy")
    for event in busy[:600:20]:
        evidence.canary.fail_validation(event)
    assert (evidence.aider.verdict, evidence.aider.counted_failures) == ("no_worse", 3)


def test_an_executor_with_only_proposals_or_excluded_runs_holds_nothing_back():
    evidence = Evidence()
    evidence.handoff(executor="goose", proposal=True)
    evidence.handoff(executor="goose", status="cancelled", reason="cancel_requested")
    assert evidence.judge().verdict == "inconclusive"
    evidence.handoffs(100)
    assert evidence.judge().verdict == "no_worse"


@pytest.mark.parametrize("kind", ["user", "workspace"])
def test_one_failing_source_is_named_and_the_rest_are_judged(kind):
    evidence = Evidence()
    for _ in range(60):
        evidence.handoffs(3)
        last = evidence.handoff(failed=True, **{kind: "bad"})
    (outlier,) = evidence.aider.outliers
    assert (evidence.aider.verdict, outlier.kind, outlier.name) == ("no_worse", kind, "bad")
    assert outlier.example_run_ids[-1] == f"run-{last.origin.position}"


def test_routing_that_selects_other_users_is_pooled_and_other_workflows_are_not():
    evidence = Evidence()
    evidence.handoffs(100)
    evidence.route(25)
    assert evidence.aider.counted_runs == 100
    evidence.route(25, (CODE_RUN, "review"))
    assert (evidence.aider.verdict, evidence.aider.counted_runs) == ("inconclusive", 0)


def test_only_a_reopening_clears_worse_and_runs_from_before_it_do_not_count():
    evidence = Evidence()
    earlier = evidence.handoffs(6, failed=True)
    evidence.route(1, ("review",))
    evidence.canary.enabled_executors = ()
    assert evidence.judge().verdict == "worse"
    evidence.canary.apply_guard_event(GuardReopened("aider", 1, "fixed"), next(evidence.positions), NOW)
    evidence.canary.add_handoff(earlier[0])
    assert (evidence.aider.verdict, evidence.aider.counted_runs, evidence.aider.guard.epoch) == (
        "inconclusive",
        0,
        1,
    )


def test_an_executor_without_enough_evidence_holds_back_no_worse_while_it_is_enabled():
    evidence = Evidence()
    evidence.handoffs(100)
    evidence.handoff(executor="goose")
    assert (evidence.judge().verdict, evidence.judge("aider").verdict) == ("inconclusive", "no_worse")
    evidence.canary.enabled_executors = ("aider",)
    assert evidence.judge().verdict == "no_worse"


def test_storing_the_evidence_between_events_changes_nothing():
    def fold(evidence):
        for number in range(230):
            event = evidence.handoff(number % 7 == 0, user=f"u{number % 14}", task_type=f"t{number % 13}")
            if number % 31 == 0:
                evidence.canary.fail_validation(event)
        return encode(evidence.canary)

    assert fold(Evidence(stored=True)) == fold(Evidence())


def test_the_verdict_is_bounded_in_bytes_and_lists_the_worst_first():
    evidence = Evidence()
    for executor in range(12):
        for number in range(150):
            names = {"task_type": f"{number % 15:0128}", "reason": f"{number:0128}"}
            evidence.handoff(failed=True, executor=f"e{executor}", proposal=True, **names)
    evidence.handoffs(6, failed=True, executor="zed")
    found = evidence.judge()
    assert len(encode(found)) < verdict.MAX_BYTES + 2000
    assert (found.executors[0].executor, len(found.executors) + found.omitted_executors) == ("zed", 13)
    assert found.omitted_executors
    assert len(found.executors[1].task_types) == MAX_TASK_TYPES + 1


def test_a_handoff_tells_users_apart_only_by_a_keyed_tag():
    def tags(key):
        engine = JobFixture()
        engine.state.user_tag_key = key
        for user in "ann", "ann", "bob":
            engine.when(active(user=user))
            engine.complete(engine.claim_and_start())
        assert b'"ann"' not in encode(concluded(engine))
        return [each.origin.user_tag for each in concluded(engine)]

    ann, ann_again, bob = tags(b"one key")
    assert ann == ann_again != bob
    assert not {ann, bob} & set(tags(b"another key"))


def test_a_failed_validation_is_recorded_once_whether_it_comes_before_or_after_the_end():
    engine = JobFixture(active("early"), validation("early"))
    engine.complete(engine.claim_and_start())
    for request in observing("late"), validation("late", "o0", "passed"), validation("late"):
        engine.when(request)
    for run_id in "early", "late":
        engine.when(validation(run_id, "o2"))
    assert [each.stream for each in engine.log if each.event == ValidationFailed()] == ["validation/late"]
    assert outcomes.of_handoff(*concluded(engine)) == FAILED_VALIDATION


def test_the_engine_marks_cancels_stops_and_conflicts_so_that_they_are_excluded():
    engine = JobFixture(active("cancelled"), CancelRun("cancelled"), active("conflict"))
    claimed = engine.start_isolated()
    engine.commit(claimed)
    engine.applied(claimed, "index.html")
    engine.when(active("stopped"))
    claimed = engine.start_isolated()
    engine.when(StopExecution(cancel_running=True))
    engine.wait()
    engine.complete(claimed, "cancelled")
    assert list(map(outcomes.of_handoff, concluded(engine))) == [EXCLUDED] * 3


def test_the_guard_gives_back_only_that_executors_waiting_runs():
    engine = JobFixture(active("running"))
    engine.claim_and_start()
    for request in active("queued"), active("other", executor="goosed"), finding():
        engine.when(request)
    engine.wait()
    assert (engine.outcome("queued"), engine.run("queued").native_may_run) == (
        ("declined", "gate_closed"),
        True,
    )
    assert engine.outcome("running") == engine.outcome("other") == ("waiting", None)
    assert engine.when(active()).decision.closed_gates == ("adapter",)
    plan_run = gates.GateInput(PLAN_RUN, "aider", "t1", "u1", "site")
    assert not list(gates.closed_by_guard(engine.stream("guard/current").state, plan_run))


@pytest.mark.parametrize(("executors", "state"), [(("aider",), "closed"), (("aider", "goosed"), "open")])
def test_the_status_shows_the_guard(executors, state):
    engine = JobFixture(finding(), executors=executors)
    routing, guards = engine.stream("routing/current").state, engine.stream("guard/current").state
    statuses = gate_statuses(routing, list(engine.state.workers), 0, 0, engine.now, guards)
    (adapter,) = (each for each in statuses if each.gate == "adapter")
    assert (adapter.state, "the guard" in adapter.detail) == (state, True)


def test_the_guard_stays_closed_until_it_is_reopened_and_old_evidence_cannot_close_it_again():
    engine = JobFixture(finding(), finding(), SetRouting(1, "active", execution_enabled=True))
    engine.restart()
    assert engine.when(active()).status == "declined"
    for request in ReopenGuard("aider", 0, "fixed"), ReopenGuard("aider", 0, "fixed"), finding(epoch=0):
        engine.when(request)
    assert engine.when(active()).status == "waiting"
    engine.when(finding(epoch=1))
    with refused("version_conflict", "epoch 1"):
        engine.when(ReopenGuard("aider", 0, "fixed"))
    recorded = [type(each.event) for each in engine.log if each.stream == "guard/current"]
    assert recorded == [GuardTripped, GuardReopened, GuardTripped]


def test_a_guard_that_is_behind_closes_every_executor_and_catching_up_reopens_only_the_untripped():
    engine = JobFixture(active("queued", executor="goosed"), finding(), RecordGuardLag(True))
    engine.wait()
    assert engine.outcome("queued") == ("declined", "gate_closed")
    engine.restart()
    assert engine.when(active(executor="goosed")).decision.closed_gates == ("adapter",)
    plan_run = gates.GateInput(PLAN_RUN, "aider", "t1", "u1", "site")
    assert not list(gates.closed_by_guard(engine.stream("guard/current").state, plan_run))
    engine.when(RecordGuardLag(False))
    assert [engine.when(active(executor=name)).status for name in ("goosed", "aider")] == [
        "waiting",
        "declined",
    ]


def test_evidence_is_behind_once_it_lacks_an_event_that_the_engine_has_had_for_the_whole_period():
    heads = RecentHeads(30)
    for clock in range(30):
        heads.add(clock, 100 + clock)
    assert (heads.is_current(100), heads.is_current(99), heads.is_behind(99)) == (True, False, False)
    heads.add(30, 130)
    assert (heads.is_behind(99), heads.is_behind(100)) == (True, False)
    heads.add(40, 140)
    assert (heads.is_behind(109), heads.is_current(110)) == (True, True)
