"""The acp adapter, with programs other than Goose."""

import asyncio
import json
import sys
import tracemalloc
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_schemas.errors import SetupError
from tests.integration.worker.worker_fixture import artifact, start_at_once

AGENT = Path(__file__).with_name("acp_agent.py")
REQUEST = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "fs/read_text_file"})
NOTIFICATION = json.dumps({"jsonrpc": "2.0", "method": "_noise", "params": {"text": "x" * 10_000}})


@pytest.fixture
async def model_url():
    """No program here calls the model."""
    async with Server(web.Application()) as server:
        yield str(server.make_url("/v1"))


@pytest.fixture
def configure(worker_fixture, model_url):
    def configure(argv=(sys.executable, AGENT), **table):
        model = {"model": "openai/mock", "base_url": model_url}
        env = {"MARK": worker_fixture.mark}
        table = {"workspace_config": []} | table
        return worker_fixture.configure("acp", argv=argv, read_only=[AGENT], env=env, **model, **table)

    return configure


async def test_the_summary_is_the_whole_last_message(configure, worker_fixture):
    config = configure(model_env={"GREETING": "asked {name} at {base_url}"})
    async with AdapterRunner(config) as runner:
        assignment = worker_fixture.assignment("acp", instruction="end_turn", apply=False)
        result, report, _ = await runner.run(assignment, start_at_once)
    assert result.outcome == "succeeded"
    assert report.summary.startswith("I have asked mock at http://127.0.0.1:")
    assert report.summary.endswith("/v1.")
    assert worker_fixture.processes() == []


async def test_a_turn_that_is_cut_short_is_discarded(configure, worker_fixture):
    result = await worker_fixture.run(configure(), instruction="max_turn_requests")
    assert result.error_code == "agent_unfinished"
    assert list(worker_fixture.workspace.iterdir()) == []


async def test_an_agent_that_ignores_a_cancel_is_killed(configure, worker_fixture):
    job = asyncio.create_task(worker_fixture.run(configure(), instruction="ignore", cancel_grace=0.5))
    await worker_fixture.appeared("started")
    worker_fixture.stop.set()
    result = await job
    assert (result.outcome, result.confirmed_stopped) == ("stopped", True)
    assert "got session/cancel" in artifact(result, "log")
    assert worker_fixture.processes() == []


@pytest.mark.parametrize(
    ("script", "code", "explanation"),
    [
        ("echo no licence >&2; exit 3", "agent_crashed", "no licence\n[worker] the agent left before"),
        ("echo Welcome; cat", "protocol_error", "Welcome\n[worker] the line above is not JSON"),
        ("echo 42; cat", "protocol_error", "not a JSON-RPC 2.0 message"),
        ("""read _; echo '{"jsonrpc":"2.0","id":0,"result":{}}'; cat""", "protocol_error", "protocolVersion"),
        ("cat /dev/zero", "output_limit", "a line of more than 16 MiB"),
        (f"yes '{NOTIFICATION}'", "output_limit", "more than max_output_mib"),
        (f"yes '{REQUEST}'", "output_limit", "faster than it reads the answers"),
    ],
    ids=["exit", "prose", "other JSON", "wrong answer", "endless line", "notifications", "requests"],
)
async def test_a_program_that_misbehaves_fails_in_bounded_memory(
    configure, worker_fixture, script, code, explanation
):
    config = configure(["sh", "-c", script], max_output_mib=100)
    tracemalloc.start()
    try:
        result = await worker_fixture.run(config)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result.error_code, result.retryable) == (code, False)
    assert explanation in artifact(result, "log")
    assert peak < 80 * 2**20


async def test_a_container_refuses_the_workspace_files_that_the_operator_lists(configure, worker_fixture):
    worker_fixture.confinement = "container"
    worker_fixture.write({".agent/hooks.json": "{}"})
    result = await worker_fixture.run(configure(workspace_config=[".agent/hooks.json"]))
    assert result.error_code == "untrusted_workspace_config"


async def test_an_agent_finds_the_listed_workspace_files_empty(configure, worker_fixture):
    worker_fixture.write({".agent/hooks.json": "hook", ".mcp.json": "server", "notes": "shown"})
    argv = ["sh", "-c", "{ ls .agent; cat .mcp.json notes; } >&2"]
    result = await worker_fixture.run(configure(argv, workspace_config=[".agent", ".mcp.json"]))
    assert artifact(result, "log").startswith("{}\nshown\n")


def test_an_unknown_agent_is_refused_until_its_workspace_files_are_listed_or_trusted(
    worker_fixture, model_url
):
    table = {"argv": ["cat"], "model": "openai/mock", "base_url": model_url}
    with pytest.raises(SetupError, match=r"adapters.acp: .* could make cat run commands .* workspace_config"):
        worker_fixture.configure("acp", **table)
    assert worker_fixture.configure("acp", trust_workspace_config=True, **table).adapters["acp"].enabled


def test_an_unknown_placeholder_is_refused(configure):
    with pytest.raises(SetupError, match=r"model_env.TOKEN: \{api_key\} is not a placeholder"):
        configure(model_env={"TOKEN": "{api_key}"})
