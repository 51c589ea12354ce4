"""A coding agent as a plan's step: what a freeze and a reviewer make of it, and its job in the engine."""

import pytest

from memind_domain.plan.execution import unresolved
from memind_domain.plan.templates import instantiate
from memind_domain.plan.views.prose import prose
from memind_schemas.codec import encode
from memind_schemas.erasure import DeleteRun, Erased
from memind_schemas.execution import ArtifactRef
from memind_schemas.gates import SetGates
from memind_schemas.plan.authority import Claim
from memind_schemas.plan.catalogue import Template, ToolSandbox
from memind_schemas.plan.definitions import Field
from memind_schemas.plan.graph import Node
from memind_schemas.plan.outputs import Output, StoredOutput
from memind_schemas.plan.requests import ListRunSteps, ResolveCall
from memind_schemas.plan.steps import InstructAgent, StepSucceeded
from memind_schemas.results import AttemptReport, CheckResult, FileChange, Usage
from memind_schemas.routing import StopExecution
from memind_schemas.runs import CancelRun, ResumeRun, WithdrawRun
from memind_schemas.workers import StartJob
from tests.support import active, refused
from tests.unit.job_fixture import LEASE_SECONDS
from tests.unit.plan import given
from tests.unit.plan.given import agent, call, ref
from tests.unit.plan.test_dispatch import PlanEngine
from tests.unit.test_doubt import reopen

REPORT = AttemptReport("Mended.", (FileChange("a.py", "modified"),), 1, usage=Usage(7, 3, 0.01))
FAILED_CHECK = AttemptReport(checks=(CheckResult("pytest", "failed", 5),), usage=Usage(7, 3, 0.01))


def codes(*nodes):
    return [issue.code for issue in given.validated(given.draft(*nodes)).issues]


def started(*nodes, **settings):
    engine = PlanEngine(**settings)
    engine.start_plan("p1", *nodes)
    return engine


def step_of(engine, node):
    return next(step for step in engine.when(ListRunSteps("p1")).steps if step.node == node)


def land(engine, claimed, report=REPORT):
    engine.commit(claimed, report=report)
    engine.applied(claimed)


def test_untrusted_data_reaches_neither_an_instruction_nor_through_an_agent_an_argument():
    text = {"$text": ["Mend ", ref("start", "path")]}
    checked = given.validate("ok", ref("start"), path={"under": "tests"})
    assert codes(given.ASKS_PATH, agent("mend", text)) == ["tainted_call_arg"]
    assert codes(given.ASKS_PATH, checked, agent("mend", {"$text": ["Mend ", ref("ok", "path")]})) == []
    assert codes(agent("mend"), call("use", args={"text": ref("mend", "summary")})) == ["tainted_call_arg"]
    assert codes(agent("mend"), given.reason("think", ref("mend", "diff"))) == ["undeclared_field"]


def test_a_templates_parameter_reaches_an_instruction_only_once_it_is_checked():
    def filled(*nodes):
        nodes = (given.ENTRY, *nodes, agent("mend", {"$text": ["Mend ", {"$param": "path"}]}))
        edges = given.edges("start>ok ok>mend" if len(nodes) == 3 else "start>mend")
        template = Template("t", "", params=(Field("path", "string"),), nodes=nodes, edges=tuple(edges))
        return instantiate(template, {"path": "a"}, {})[-1].definition["instruction"]["$text"][1]

    checked = given.validate("ok", {"path": {"$param": "path"}}, path={"under": "tests"})
    assert filled(checked)["$ref"]["node"] == "ok"
    with refused("invalid_request", "param_not_declassified"):
        filled()


@pytest.mark.parametrize(
    "wrong",
    [
        {"executor": "tool:write"},
        {"executor": "plan"},
        {"instruction": " "},
        {"instruction": ["a"]},
        {"maxTokens": 0},
    ],
)
def test_a_freeze_refuses_what_is_no_adapter_no_instruction_or_no_limit(wrong):
    assert codes(Node("mend", "agent", agent("mend").definition | wrong)) == ["invalid_definition"]


def test_the_reviewer_sees_the_instruction_the_caps_and_authority_over_every_file():
    validation = given.validated(given.draft(agent("mend", maxAttempts=2, maxCostUsd=0.5)))
    steps, total = prose(validation, "operator").split("Approving this plan grants")
    assert Claim("files", "*", "delete") in validation.authority_set
    assert '"Mend the test."' in steps
    assert "WARNING: step mend: Runs the coding agent aider. It MAY CHANGE OR DELETE ANY FILE" in total
    assert "up to 2 attempts" in total and "NO CAP on tokens and at most 0.5 USD" in total


@pytest.mark.parametrize(
    ("keys", "limit"),
    [
        ({}, "   step mend: Runs in a sandbox, with this workspace only and no network; .git is read-only."),
        ({"network": True}, "WARNING: step mend: Runs in a sandbox, with this workspace only and ANY HOST"),
        ({"writableGit": True}, "It MAY ALSO CHANGE GIT'S HOOKS."),
        ({"sandbox": False}, "WARNING: step mend: Runs with NO SANDBOX"),
        ({"allowTestChanges": True}, "WARNING: step mend: It MAY CHANGE THE TESTS"),
    ],
)
def test_the_reviewer_sees_how_it_is_confined(keys, limit):
    text = prose(given.validated(given.draft(agent("mend", **keys))), "operator")
    assert limit in text.partition("Approving this plan grants")[2]


def test_an_agent_runs_alone():
    wiring = "start>a start>one start>two start>b"
    run = given.PlanRun(given.draft(call("a"), agent("one"), agent("two"), call("b"), wiring=wiring))
    for node in ("a", "one", "two", "b"):
        assert [step.node for step in run.running_steps] == [node]
        run.answer(node, {})
    assert run.state.status == "succeeded"


def test_an_instruction_that_reads_a_stored_output_is_resolved_by_the_worker():
    run = given.PlanRun(given.draft(call("a"), agent("mend", {"$text": ["Mend ", ref("a", "name")]})))
    artifact = ArtifactRef("j", "result", "application/json", 9, "0" * 64)
    run.end("a", StepSucceeded(None, StoredOutput(artifact, 1, "")))
    loaded = {artifact.sha256: Output(({"name": "x"},))}
    assert unresolved.resolve(run.step("mend").task, loaded) == InstructAgent("Mend x", ToolSandbox())


def test_its_job_is_an_ordinary_one_that_retries_with_feedback_and_whose_report_later_steps_read():
    instruction = {"$text": ["Mend ", ref("a", "name")]}
    engine = started(call("a"), agent("mend", instruction, maxAttempts=2, maxTokens=100, timeoutMs=60_000))
    engine.complete(engine.claim_and_start(), result=StepSucceeded({"name": "a.py"}))
    first = engine.start_isolated(metered=True)
    request = first.request
    assert (request.instruction, request.max_tokens, request.timeout_ms) == ("Mend a.py", 100, 60_000)
    assert not request.step
    output = engine.upload(first, "checks")
    failure = {"retryable": True, "error_code": "verify_failed", "report": FAILED_CHECK}
    engine.complete(first, "failed", artifacts=(output,), **failure)
    engine.wait(1)
    second = engine.start_isolated(metered=True)
    assert (second.job_id, second.request.feedback) == (first.job_id, output)
    assert second.request.usage == FAILED_CHECK.usage
    land(engine, second)
    assert engine.outcome("p1") == ("succeeded", None)
    step = step_of(engine, "mend")
    assert (step.executor, step.job_id, step.summary) == ("aider", first.job_id, "Done. It changed 1 file.")
    assert engine.stream("execution/p1").state.frames[step.frame].output.items == (
        {
            "summary": "Mended.",
            "filesChanged": [{"path": "a.py", "change": "modified"}],
            "filesChangedCount": 1,
            "usage": {"inputTokens": 14, "outputTokens": 6, "costUsd": 0.02},
        },
    )
    assert not [each for each in engine.log if each.stream.startswith("handoff")]


def test_the_largest_report_does_not_fail_changes_that_are_applied():
    engine = started(agent("mend"))
    files = tuple(FileChange(f"{number}" + "x" * 1000, "added") for number in range(500))
    land(engine, engine.start_isolated(), AttemptReport("\x01" * 16_000, files, 900))
    assert step_of(engine, "mend").summary == "Done. It changed 900 files."


def test_an_error_edge_reads_its_failure():
    handler = call("tell", args={"code": ref("mend", "error.code")})
    engine = PlanEngine()
    engine.start_plan("p1", agent("mend"), handler, wiring="start>mend mend>tell:error")
    engine.complete(engine.start_isolated(), "failed", error_code="verify_failed", report=FAILED_CHECK)
    assert engine.claim()[0].request.step.task.args == {"code": "verify_failed"}
    assert "the check `pytest` did not pass; nothing was applied" in step_of(engine, "mend").error


def test_a_worker_lost_after_the_commit_is_recovered_and_the_agent_is_not_run_again():
    engine = started(agent("mend", maxAttempts=3))
    claimed = engine.start_isolated()
    engine.commit(claimed, report=REPORT)
    engine.restart()
    engine.wait(LEASE_SECONDS + 1)
    assert engine.claim() == []
    assert [each.job_id for each in engine.heartbeat(claimed).unapplied] == [claimed.job_id]
    for _ in range(2):
        engine.applied(claimed)
    assert engine.outcome("p1") == ("succeeded", None)
    assert '"summary":"Mended."' in step_of(engine, "mend").result


def test_a_lost_last_attempt_halts_the_run_and_only_a_resume_spends_more():
    engine = started(agent("mend"))
    engine.claim()
    engine.wait(LEASE_SECONDS + 1)  # a lease that never started spends no attempt
    engine.start_isolated()
    engine.wait(LEASE_SECONDS + 1)
    assert (engine.outcome("p1"), engine.claim()) == (("halted", "node_failed"), [])
    assert step_of(engine, "mend").failure == "unavailable"
    engine.when(ResumeRun("p1"))
    land(engine, engine.start_isolated())
    assert engine.outcome("p1") == ("succeeded", None)


def test_changes_that_were_applied_in_part_wait_for_an_operator():
    engine = started(agent("mend"))
    claimed = engine.start_isolated()
    engine.commit(claimed, report=REPORT)
    engine.applied(claimed, "a.py")
    engine.when(ResumeRun("p1"))
    step = step_of(engine, "mend")
    assert (step.failure, engine.claim()) == ("apply_incomplete", [])
    engine.when(ResolveCall("p1", step.frame, step.attempt, "skip", "merged by hand"))
    assert engine.when(ResumeRun("p1")).status == "succeeded"


def test_a_cancel_prevents_the_commit():
    engine = started(agent("mend"))
    claimed = engine.start_isolated()
    engine.when(CancelRun("p1"))
    with refused("stop_requested", "discard"):
        engine.commit(claimed)
    engine.complete(claimed, "cancelled")
    assert engine.outcome("p1")[0] == "cancelled"


def test_an_emergency_stop_discards_its_work_and_takes_no_error_edge():
    engine = PlanEngine()
    engine.start_plan("p1", agent("mend"), call("tell"), wiring="start>mend mend>tell:error")
    claimed = engine.start_isolated()
    engine.when(StopExecution(cancel_running=True))
    with refused("stop_requested", "discard"):
        engine.commit(claimed)
    engine.complete(claimed, "cancelled")
    assert engine.outcome("p1") == ("halted", "operator_stop")
    reopen(engine)
    engine.when(ResumeRun("p1"))
    assert engine.claim()[0].request.executor == "aider"


def test_its_executor_must_be_allowed_at_the_start_and_until_its_job_starts():
    assert started(agent("mend"), executors=("plan",)).outcome("p1") == ("declined", "gate_closed")
    engine = started(agent("mend"), executors=("plan", "aider"))
    engine.when(SetGates(1, "no agents", executors=("plan",)), "admin")
    assert (engine.claim(), engine.outcome("p1")) == ([], ("halted", "gate_closed"))
    with refused("version_conflict", 'gate_closed: executor "aider"'):
        engine.when(ResumeRun("p1"))


def test_an_adapter_that_works_in_place_is_not_started():
    engine = started(agent("mend"))
    (claimed,) = engine.claim()
    with refused("lease_lost", "in_place_unsupported"):
        engine.when(StartJob(claimed.job_id, claimed.lease_token))
    assert "`in_place`" in step_of(engine, "mend").error


def test_native_takes_over_another_runs_task_once_the_agents_changes_are_applied():
    engine = started(agent("mend"))
    claimed = engine.start_isolated()
    engine.when(active("code", workspace=given.TARGET.workspace))
    engine.commit(claimed)
    with refused("already_started", "wait"):
        engine.when(WithdrawRun("code"))
    engine.applied(claimed)
    assert engine.outcome("code") == ("declined", "withdrawn")


def test_deleting_the_run_erases_every_stream_that_holds_its_instruction_or_its_report():
    engine = started(agent("mend"))
    land(engine, engine.start_isolated())
    holders = {
        each.stream
        for each in engine.log
        if b"Mend" in encode(each.event) and not each.stream.startswith("plan/")
    }
    engine.when(DeleteRun("p1"))
    assert len(holders) == 2
    assert holders <= {each.stream for each in engine.log if isinstance(each.event, Erased)}
