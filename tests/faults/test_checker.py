"""Each of the storm's checks reports a history that breaks its rule, and no other check does."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from tests.faults.storm.checks import CHECKS, violations
from tests.faults.storm.history import Ack, History, Row, SiteTask, Write

pytestmark = pytest.mark.fast

NOW = datetime(2027, 1, 1, tzinfo=UTC)
HIGH_LIMITS = {"max_active_jobs": 9, "max_active_jobs_per_subject": 9, "max_jobs_per_minute": 9}
A, A_AGAIN, B = Write("a", "1"), Write("a", "2"), Write("b", "3")


def log(*events):
    return [Row(position, *event.split(), NOW) for position, event in enumerate(events, 1)]


TWO_ADMITTED = {
    "log": log("admission/a workflow_run_admitted", "admission/b workflow_run_admitted"),
    "users": {"a": "u1", "b": "u1"},
}
BEFORE = {"index": "old\n", "ledger": "", "draft": "old\n"}
AFTER = {"index": "old\na\n", "ledger": "a\n", "page": "a\n"}
EDIT = {"edits": [("index", "person-1")]}
CONFLICT = EDIT | {"conflicts": {"index"}}
KEPT = AFTER | {"index": "old\nperson-1\n"}
SAVED = {".memind-unapplied-j-1/files/index": AFTER["index"]}


def site(answer, files, **fields):
    return {"site_tasks": {"s": [SiteTask("a", BEFORE, AFTER, answer, **fields)]}, "sites": {"s": files}}


VIOLATIONS = [
    ("acknowledged_once", {"acks": [Ack("run/a", "begun")]}),
    ("acknowledged_once", {"acks": [Ack("run/a", "begun")], "log": log("run/a begun", "run/a begun")}),
    ("acknowledged_once", {"acks": [Ack("run/a", "begun", 1)], "log": log("run/b begun", "run/a begun")}),
    (
        "acknowledged_once",
        {"acks": [Ack("run/a", "set"), Ack("run/a", "set", nth=2)], "log": log("run/a set")},
    ),
    ("no_gap_in_portals_events", {"log": log(f"portal/{'0' * 32}-2 portal_event_recorded")}),
    ("one_lease_at_a_time", {"log": log("job/a executor_job_leased", "job/a executor_job_leased")}),
    *(
        ("within_admission_limits", TWO_ADMITTED | {"limits": HIGH_LIMITS | {limit: 1}})
        for limit in HIGH_LIMITS
    ),
    ("chain_verifies", {"verdict": {"intact": False}}),
    ("one_writer_at_a_time", {"writes": {"site": [A, B, A]}}),
    ("one_writer_at_a_time", {"writes": {"site": [A, A_AGAIN, A]}}),
    ("one_writer_at_a_time", {"writes": {"site": [Write("plan.first", "4"), B, Write("plan.last", "5")]}}),
    ("native_or_orchestrator", {"writes": {"site": [A]}, "native": ["a"]}),
    ("repeated_only_if_safe", {"writes": {"site": [A, A_AGAIN]}, "launches_allowed": {"a": 1}}),
    ("success_was_real", {"succeeded": {"a"}}),
    ("wholly_before_or_after", site("succeeded", AFTER | {"draft": "old\n"})),
    ("wholly_before_or_after", site("succeeded", AFTER | {"stray": ""})),
    ("wholly_before_or_after", site("succeeded", AFTER, seen=[AFTER | {"index": "old\n"}])),
    ("answer_matches_the_files", site("succeeded", BEFORE)),
    ("answer_matches_the_files", site("cancelled", AFTER)),
    ("answer_matches_the_files", site("succeeded", KEPT | SAVED, **EDIT)),
    ("no_edit_lost", site("succeeded", AFTER, **EDIT)),
    ("no_edit_lost", site("apply_incomplete", KEPT, **CONFLICT)),
    ("effects_made_once", site("succeeded", AFTER | {"native": "a\n"})),
    ("no_journal_left", site("succeeded", AFTER | {".memind-journal-j-1": "journal"})),
    ("read_models_equal_a_fresh_fold", {"projection_checks": [{"name": "runs", "differences": ["a row"]}]}),
    (
        "subscribers_end_on_the_final_state",
        {"listed": {"runs": {}}, "subscribed": {"runs": {"a": "deleted"}}},
    ),
    ("nothing_private_is_public", {"secrets": {"hush"}, "public": {"a log": "said hush"}}),
    ("nothing_crashed", {"crashes": Counter(["engine"])}),
]


@pytest.mark.parametrize(("check", "violation"), VIOLATIONS)
def test_a_violation_is_found_by_its_check_alone(check, violation):
    assert violations(History(**{"verdict": {"intact": True}} | violation)).keys() == {check}


@pytest.mark.parametrize(
    "history",
    [
        site("succeeded", AFTER | {"index": "old\na\nperson-1\n"}, **EDIT),
        site("native", BEFORE | {"index": "old\nperson-1\n", "native": "a\n"}, **EDIT),
        site("apply_incomplete", KEPT | SAVED, **CONFLICT),
    ],
)
def test_a_persons_edit_is_no_violation(history):
    assert violations(History(verdict={"intact": True}, **history)) == {}


def test_every_check_has_an_example_violation():
    assert {check.__name__ for check in CHECKS} == {check for check, _ in VIOLATIONS}
