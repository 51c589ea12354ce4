"""What `run.steps` tells people about a run, and how long a halted run keeps its workspace."""

from typing import get_args

import pytest
from msgspec import UNSET
from msgspec.structs import replace

from memind_domain.plan.execution import state
from memind_domain.plan.execution.program import Program
from memind_domain.plan.execution.progress import _FAILURES, progress
from memind_schemas.codec import encode
from memind_schemas.plan.execution import WorkspaceHolder
from memind_schemas.plan.graph import Bounds
from memind_schemas.plan.replies import MAX_REPLY_BYTES
from memind_schemas.plan.requests import ListRunSteps
from memind_schemas.plan.steps import FailureCode, StepFailed
from memind_schemas.runs import ResumeRun
from memind_schemas.workers import Heartbeat
from tests.support import active
from tests.unit.plan.given import BROKEN, TARGET, PlanRun, call, draft, reason
from tests.unit.plan.test_dispatch import EXECUTORS, PlanEngine

HOUR = 3600


def halted():
    engine = PlanEngine()
    engine.start_plan("p1", call("a", replaySafe=True))
    engine.complete(engine.claim_and_start(), "failed", error_code="tool_error", result=BROKEN)
    return engine


def test_a_run_behind_a_halted_one_is_queued_and_names_it():
    engine = halted()
    engine.start_plan("p2", call("b"))
    seen = engine.when(ListRunSteps("p2"))
    assert (seen.steps[1].status, seen.workspace_held_by) == ("queued", WorkspaceHolder("halted_run", "p1"))
    assert seen.summary == "Queued: run p1 is halted, and still has the workspace."
    assert state.snapshot(engine.stream("execution/p2").state).nodes["b"] == "queued"


def test_a_code_run_and_a_hold_are_named_too():
    engine = PlanEngine()
    engine.when(active("code", workspace=TARGET.workspace))
    claimed = engine.claim_and_start()
    engine.start_plan("p1", call("a"))
    assert engine.when(ListRunSteps("p1")).workspace_held_by == WorkspaceHolder("run", "code", claimed.job_id)
    engine.complete(claimed, "failed", confirmed_stopped=False)
    assert engine.when(ListRunSteps("p1")).workspace_held_by == WorkspaceHolder("hold", None, claimed.job_id)


@pytest.mark.parametrize("takeover", [False, True])
def test_a_halted_run_frees_its_workspace_after_an_hour_and_queues_for_it_when_resumed(takeover):
    engine = halted()
    frees_at = engine.when(ListRunSteps("p1")).frees_workspace_at
    engine.wait(HOUR - 1)
    if takeover:
        engine.restart()
    engine.when(Heartbeat("w1", EXECUTORS))
    engine.start_plan("p2", call("b"))
    assert engine.claim() == []
    engine.wait(1)
    other = engine.claim_and_start()
    assert (other.request.run_id, engine.outcome("p1"), frees_at) == (
        "p2",
        ("halted", "node_failed"),
        engine.now,
    )
    engine.when(ResumeRun("p1"))
    assert (engine.claim(), engine.when(ListRunSteps("p1")).workspace_held_by.run_id) == ([], "p2")
    engine.succeed(other)
    engine.succeed(engine.claim_and_start())
    assert engine.outcome("p1") == ("succeeded", None)


def test_a_resumed_run_keeps_its_workspace():
    engine = halted()
    engine.wait(HOUR - 1)
    engine.when(ResumeRun("p1"))
    engine.wait(2)
    assert engine.stream("run/p1").state.has_workspace


def test_the_reviewer_sees_the_time_and_a_legacy_plan_has_none():
    run = PlanRun(draft(call("a"), bounds=Bounds(max_halt_ms=120_000))).end("a", BROKEN)
    assert "keeps the workspace for 2 minutes" in run.history
    current = replace(run.state, is_queued=False)
    legacy = replace(current, program=Program(replace(run.state.program.content, format=UNSET)))
    assert (state.halt_expiry(current) is None, state.halt_expiry(legacy)) == (False, None)


@pytest.mark.parametrize(
    ("node", "resumable", "resolutions", "remedy"),
    [
        (call("a"), False, ("retry", "skip", "fail"), "An operator must retry, skip or fail a,"),
        (call("a", replaySafe=True), True, ("retry", "skip", "fail"), "A resume tries a again."),
        (reason("a", "?"), True, (), "A resume tries a again."),
    ],
)
def test_a_halted_run_says_what_is_open(node, resumable, resolutions, remedy):
    run = PlanRun(draft(node)).end("a", BROKEN)
    seen = progress(run.state, (), None, 0, 0)
    (blocked,) = seen.blocked
    assert (seen.resumable, blocked.resolutions, blocked.error) == (resumable, resolutions, "it broke")
    assert remedy in seen.summary
    assert (run.resume().state.status == "waiting") == resumable


def test_a_page_is_bounded_in_bytes_and_the_pages_cover_every_item():
    run = PlanRun(draft(call("e", forEach={"in": [0] * 150, "maxItems": 150, "maxConcurrent": 32})))
    for _ in range(118):
        run.answer("e", "\x01" * 2000)
    while run.running_steps:
        run.end("e", StepFailed("tool_error", "\x01" * 2000))
    names, after = [], 0
    while after is not None:
        page = progress(run.state, (), None, after, 0)
        assert len(encode(page)) < MAX_REPLY_BYTES
        names, after = names + [step.name for step in page.steps], page.next_cursor
    assert names == ["start", "e", *(f"e, item {index}" for index in range(150))]


def test_every_failure_has_a_sentence():
    assert _FAILURES.keys() == set(get_args(FailureCode))
