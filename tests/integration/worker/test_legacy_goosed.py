"""The goosed adapter's REST protocol."""

import asyncio
from pathlib import Path

import pytest
from aiohttp.test_utils import TestServer as Server

from tests.integration.worker.legacy_goosed import FINISH, LegacyGoosed, message, text
from tests.integration.worker.worker_fixture import artifact, until


@pytest.fixture
async def goosed(monkeypatch):
    monkeypatch.setenv("GOOSE_KEY", "the-secret-key")
    goosed = LegacyGoosed("the-secret-key")
    async with Server(goosed.app) as goosed.server:
        goosed.url = str(goosed.server.make_url("/"))
        yield goosed


@pytest.fixture
def perform(worker_fixture, goosed):
    def perform(table=None, **changes):
        usual = {"url": goosed.url, "secret_key_env": "GOOSE_KEY", "provider": "openai", "model": "m"}
        return worker_fixture.run(
            worker_fixture.configure("goosed", protocol="rest", **usual, **table or {}),
            **{"allow_no_changes": True} | changes,
        )

    return perform


async def test_a_turn_sets_up_a_session_replies_and_unloads_it(perform, goosed, worker_fixture):
    goosed.frames = [{"type": "Ping"}, text("x" * 1_000_000), text("key the-secret"), text("-key"), FINISH]
    table = {"remote_copies": "/srv/copies"}
    result = await perform(table, instruction="/clear", inputs=[("spec", b"the spec")])
    assert (result.outcome, result.confirmed_stopped) == ("succeeded", True)
    assert artifact(result, "log").endswith("key [secret]")
    assert list(goosed.calls) == [
        "/agent/start",
        "/agent/update_provider",
        "/agent/resume",
        "/reply",
        "/agent/stop",
    ]
    directory = Path(goosed.calls["/agent/start"]["working_dir"])
    assert (worker_fixture.folder / "copies" / directory.relative_to("/srv/copies")).is_dir()
    sent = goosed.calls["/reply"]["user_message"]["content"][0]["text"]
    assert sent.startswith("Task:\n/clear")
    assert "the spec" in sent


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        ([text("Working."), text("Ran into this error: Server error: 500."), FINISH], "model_failed"),
        ([text("Ran into this error: Authentication error: 401."), FINISH], "model_unauthorized"),
        ([text("Network error: refused"), FINISH], "model_failed"),
        ([FINISH], "model_failed"),
        ([{"type": "Error", "error": "broke"}, FINISH], "goose_error"),
        ([{"type": "Error", "error": "no such session"}], "goose_error"),
        ([text("Half an ans")], "goose_unreachable"),
    ],
)
async def test_a_failure_behind_status_200_is_detected(perform, goosed, frames, code):
    goosed.frames = frames
    result = await perform()
    assert (result.outcome, result.error_code) == ("failed", code)


@pytest.mark.parametrize(
    ("approve", "action", "code"), [(False, "deny_once", "tool_denied"), (True, "allow_once", None)]
)
async def test_a_tool_is_approved_only_if_the_operator_said_so(perform, goosed, approve, action, code):
    asking = {"type": "actionRequired", "data": {"actionType": "toolConfirmation", "id": "t1"}}
    goosed.frames = [message(asking), text("Done."), FINISH]
    assert (await perform({"approve_tools": approve})).error_code == code
    assert goosed.calls["/action-required/tool-confirmation"]["action"] == action


@pytest.mark.parametrize(("status", "confirmed"), [(200, True), (404, True), (500, False)])
async def test_a_stop_is_confirmed_only_once_the_agent_is_unloaded(
    worker_fixture, perform, goosed, status, confirmed
):
    goosed.hangs = True
    goosed.statuses["/agent/stop"] = status
    job = asyncio.create_task(perform())
    await until(lambda: "/reply" in goosed.calls)
    worker_fixture.stop.set()
    result = await job
    assert (result.outcome, result.confirmed_stopped) == ("stopped", confirmed)
    assert goosed.disconnected


async def test_in_place_goose_is_sent_to_the_workspace_itself(perform, goosed):
    goosed.frames = [text("Done."), FINISH]
    await perform({"in_place": True, "remote_workspaces": {"site": "/srv/site"}})
    assert goosed.calls["/agent/start"] == {"working_dir": "/srv/site"}


async def test_a_turn_that_changes_nothing_has_failed(perform, goosed):
    goosed.frames = [text("Which page do you mean?"), FINISH]
    assert (await perform(allow_no_changes=False)).error_code == "no_changes"


async def test_a_wrong_key_is_not_retried(perform, goosed):
    goosed.secret_key = "another"
    result = await perform()
    assert (result.error_code, result.retryable, result.confirmed_stopped) == (
        "goose_unauthorized",
        False,
        True,
    )


async def test_a_server_that_is_down_can_be_tried_again(perform, goosed):
    await goosed.server.close()
    result = await perform()
    assert (result.error_code, result.retryable, result.confirmed_stopped) == (
        "goose_unreachable",
        True,
        True,
    )


async def test_a_workspace_with_plug_in_hooks_is_refused(worker_fixture, perform, goosed):
    worker_fixture.write({".agents/plugins/p/hooks/hooks.json": "{}"})
    assert (await perform()).error_code == "untrusted_workspace_config"
    assert goosed.calls == {}


async def test_a_binary_input_is_refused(perform):
    assert (await perform(inputs=[("image", b"\xff")])).error_code == "invalid_input"
