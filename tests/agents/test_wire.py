"""The real agents behind the gateway, in each wire format. No engine takes part."""

import pytest

from memind_orchestrator.worker.adapter_runner import AdapterRunner
from tests.agents.scripted_model import BREAK, HANG, Status, call, say
from tests.agents.test_aider import edit
from tests.integration.worker.worker_fixture import artifact, start_at_once

EDIT = say(edit("a.txt", "old\n", "new\n"))
each_format = pytest.mark.parametrize("name", ["openai/mock", "anthropic/mock"])


@pytest.fixture
def attempt(worker_fixture):
    async def attempt(agent, instruction="Change a.txt.", **table):
        async with AdapterRunner(worker_fixture.configure(agent.executor, **agent.table | table)) as runner:
            assignment = worker_fixture.assignment(agent.executor, instruction=instruction)
            result, report, journal = await runner.run(assignment, start_at_once)
        if journal:
            journal.delete()
        print(artifact(result, "log"))
        return result, report

    return attempt


def assert_it_edited_and_was_metered(result, report, model):
    assert result.outcome == "succeeded"
    assert "-old\n+new\n" in artifact(result, "diff")
    assert (report.usage.input_tokens, report.usage.output_tokens) == model.reported


@each_format
@pytest.mark.parametrize("stream", [False, True])
async def test_aider_finishes_a_task(attempt, aider, model, name, stream):
    model.script = [say(f"Unable to create it anew, so I edit it.\n\n{EDIT['content']}")]
    result, report = await attempt(aider, model=name, stream=stream)
    assert_it_edited_and_was_metered(result, report, model)
    assert report.summary.startswith("Unable to create")
    assert [bool(request.get("stream")) for request in model.requests] == [stream]


@pytest.mark.parametrize("name", ["openai/mock", "anthropic/mock", "openai/gpt-5"])
async def test_openhands_finishes_a_task(attempt, openhands, model, name):
    """Headless, it cannot stream."""
    model.script = [
        call("terminal", command="echo new > a.txt", security_risk="LOW"),
        call("finish", message="I changed it."),
    ]
    result, report = await attempt(openhands, model=name, model_settings={"max_output_tokens": 1234})
    assert_it_edited_and_was_metered(result, report, model)
    assert report.summary == "I changed it."
    assert 1234 in model.requests[0].values()
    assert ("input" in model.requests[0]) == (name == "openai/gpt-5")  # it takes the responses route


async def test_aider_waits_out_a_rate_limit_and_retries_after_a_hang(attempt, aider, model):
    model.script = [Status(429, retry_after=2), HANG, EDIT]
    result, report = await attempt(aider, model_timeout_seconds=2)
    assert result.outcome == "succeeded"
    assert model.request_times[1] - model.request_times[0] >= 1.99
    assert report.usage.input_tokens > model.reported[0]


@each_format
async def test_aider_never_takes_a_broken_stream_for_a_whole_one(attempt, aider, model, name):
    model.script = [BREAK]
    result, _ = await attempt(aider, model=name, stream=True, max_failed_calls=2)
    assert (result.error_code, result.retryable) == ("model_failed", True)


async def test_the_operator_can_give_aider_model_settings(attempt, aider, model):
    model.script = [EDIT]
    await attempt(aider)
    await attempt(aider, model_settings={"use_temperature": False})
    assert ["temperature" in request for request in model.requests] == [True, False]


async def test_the_config_of_a_nested_repository_runs_no_command(attempt, aider, model, worker_fixture):
    worker_fixture.write({"lib/b.txt": "old\n", "lib/.aider.conf.yml": "load: commands\n"})
    worker_fixture.write({"commands": "/run echo it-$((6*7))\n"})
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        worker_fixture.git(*arguments, cwd=worker_fixture.workspace / "lib")
    model.script = [say(edit("b.txt", "old\n", "new\n"))]
    for trusted in (True, False):
        result, _ = await attempt(aider, "Change lib/b.txt.", trust_workspace_config=trusted)
        assert ("it-42" in artifact(result, "log")) == trusted
        assert result.outcome == "succeeded"
