"""What counts as the evidence of a rollout's step."""

from memind_domain.rollout.evidence import step_evidence
from memind_schemas.portal import HandoffOrigin
from memind_schemas.rollout import ExecutorStep
from tests.unit.test_canary_verdict import Evidence


def step(evidence):
    return step_evidence(evidence.canary, 0).executors


def after_a_good_step():
    evidence = Evidence()
    evidence.handoffs(300)
    assert step(evidence) == (ExecutorStep("aider", 300, 0, "no_worse"),)
    evidence.route(5)
    return evidence


def test_a_step_is_judged_on_its_own_handoffs_although_the_verdict_pools_them():
    evidence = after_a_good_step()
    assert step(evidence) == ()
    evidence.handoffs(10)
    assert evidence.aider.verdict == "no_worse"
    assert step(evidence) == (ExecutorStep("aider", 10, 0, "inconclusive"),)
    evidence.handoffs(90)
    assert step(evidence) == (ExecutorStep("aider", 100, 0, "no_worse"),)


def test_a_handoff_that_started_in_the_step_before_does_not_count():
    evidence = after_a_good_step()
    evidence.handoff(origin=HandoffOrigin(300, "w", "u"))
    assert (evidence.aider.counted_runs, step(evidence)) == (301, ())


def test_a_late_failure_of_validation_counts_against_its_step():
    evidence = after_a_good_step()
    evidence.canary.fail_validation(evidence.handoffs(10)[0])
    assert step(evidence)[0].failures == 1


def test_a_good_step_does_not_make_up_for_a_bad_record():
    evidence = Evidence()
    evidence.handoffs(10, failed=True)
    evidence.route(5)
    evidence.handoffs(300)
    assert step(evidence) == (ExecutorStep("aider", 300, 0, "worse"),)


def test_an_unproven_executor_holds_the_step_up_until_it_is_disabled():
    evidence = Evidence()
    evidence.handoffs(3, executor="goose")
    evidence.route(5)
    evidence.handoffs(100)
    assert [each.verdict for each in step(evidence)] == ["no_worse", "inconclusive"]
    evidence.canary.enabled_executors = ("aider",)
    assert [each.executor for each in step(evidence)] == ["aider"]


def test_an_executor_that_only_makes_proposals_does_not_hold_the_step_up():
    evidence = after_a_good_step()
    evidence.handoff(executor="goose", proposal=True)
    evidence.handoffs(100)
    assert step(evidence) == (ExecutorStep("aider", 100, 0, "no_worse"),)


def test_a_step_that_begins_with_one_users_failures_can_still_pass():
    evidence = after_a_good_step()
    evidence.handoffs(8, failed=True, user="bad")
    evidence.handoffs(100)
    assert step(evidence) == (ExecutorStep("aider", 100, 0, "no_worse"),)
