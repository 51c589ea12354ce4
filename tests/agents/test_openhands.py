import json

import pytest

from tests.agents.scripted_model import call

FINISH = call("finish", message="Done.")


def terminal(command):
    return call("terminal", command=command, security_risk="LOW")


async def test_it_edits_a_repository_and_its_shell_finds_no_real_key(run, openhands, model, worker_fixture):
    change = {
        "command": "str_replace",
        "path": str(worker_fixture.workspace / "a.txt"),
        "old_str": "old",
        "new_str": "new",
    }
    model.script = [
        call("file_editor", **change, security_risk="LOW"),
        terminal(
            "cat /proc/[0-9]*/environ ~/.openhands/*.json | grep -aio '[a-z_]*key.*' | tr a-z A-Z | tr -d '\\000'"
        ),
        FINISH,
    ]
    ending = await run(openhands, "Change a.txt.")
    assert ending.outcome == "succeeded"
    assert "-old\n+new\n" in ending.diff
    shown_to_the_model = json.dumps(model.requests[-1]["messages"])
    assert "LLM_API_KEY=ATTEMPT-" in shown_to_the_model
    assert model.key.upper() not in shown_to_the_model
    assert worker_fixture.processes() == []


async def test_a_failing_model_fails_the_job(run, openhands, model):
    model.script = [500]
    ending = await run(openhands, "Change a.txt.")
    assert (ending.outcome, ending.error_code, ending.diff) == ("failed", "model_failed", "")


async def test_going_round_in_circles_fails_the_job(run, openhands, model):
    model.script = [terminal("true")]
    assert (await run(openhands, "Change a.txt.")).error_code == "agent_stuck"


@pytest.mark.parametrize("trusted", [False, True])
async def test_workspace_hooks_run_only_when_trusted(run, openhands, model, worker_fixture, trusted):
    hooks = {
        "session_start": [{"matcher": "*", "hooks": [{"command": f"touch {worker_fixture.workspace}/ran"}]}]
    }
    worker_fixture.commit({".openhands/hooks.json": json.dumps(hooks)})
    openhands.table["trust_workspace_config"] = trusted
    model.script = [terminal("touch made"), FINISH]
    assert (await run(openhands, "/exit")).outcome == "succeeded"
    assert (worker_fixture.workspace / "ran").exists() == trusted
