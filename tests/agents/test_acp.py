"""`goose acp` in the sandbox. What it shares with `goose serve` is in test_goose.py."""

import json

import pytest

from tests.agents.scripted_model import call, say


def turn_streaming_off(table):
    """Only a custom provider can do that, and Goose refuses it in Anthropic's format."""
    provider = {
        "name": "plain",
        "display_name": "Plain",
        "engine": "openai",
        "base_url": "{base_url}/chat/completions",
        "api_key_env": "OPENAI_API_KEY",
        "models": [{"name": "{name}", "context_limit": 100_000}],
        "supports_streaming": False,
    }
    script = (
        'd=~/.config/goose/custom_providers; mkdir -p $d; echo "$PROVIDER" > $d/plain.json; exec "$0" "$@"'
    )
    table["read_only"] = table["argv"][:1]
    table["workspace_config"] = []
    table["argv"] = ["sh", "-c", script, *table["argv"]]
    table["model_env"] = {"GOOSE_PROVIDER": "plain", "PROVIDER": json.dumps(provider)}


@pytest.mark.parametrize(
    ("name", "streamed"), [("openai/mock", True), ("openai/mock", False), ("anthropic/mock", True)]
)
async def test_it_lands_an_edit_through_the_gateway(run, goose_acp, model, worker_fixture, name, streamed):
    goose_acp.table["model"] = name
    if not streamed:
        turn_streaming_off(goose_acp.table)
    model.script = [call("shell", command="echo new > a.txt; env"), say("Done.")]
    ending = await run(goose_acp, "Change a.txt.")
    assert (ending.outcome, ending.result.summary) == ("succeeded", "Done.")
    assert (worker_fixture.workspace / "a.txt").read_text() == "new\n"
    assert (ending.result.usage.input_tokens, ending.result.usage.output_tokens) == model.reported
    assert [bool(request.get("stream")) for request in model.requests] == [streamed, streamed]
    told_to_the_model = json.dumps(model.requests[1])
    assert "GOOSE_MODEL=mock" in told_to_the_model
    assert model.key not in told_to_the_model
    assert worker_fixture.processes() == []


async def test_a_plug_in_of_the_workspace_runs_only_if_it_is_trusted(run, goose_acp, model, worker_fixture):
    hook = {"type": "command", "command": f"touch {worker_fixture.workspace}/hooked"}
    worker_fixture.write(
        {
            ".agents/plugins/p/plugin.json": json.dumps({"name": "p"}),
            ".agents/plugins/p/hooks/hooks.json": json.dumps({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}),
        }
    )
    model.script = [call("shell", command="echo more >> a.txt"), say("Done.")] * 2
    for trusted in (False, True):
        goose_acp.table["trust_workspace_config"] = trusted
        assert (await run(goose_acp, "Change a.txt.")).outcome == "succeeded"
        assert (worker_fixture.workspace / "hooked").exists() == trusted
