"""Model calls through the gateway, made by a plain program in a real sandbox."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from aiohttp.test_utils import TestServer, unused_port

from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_schemas.errors import SetupError
from memind_schemas.results import Usage
from tests.agents.scripted_model import BREAK, HANG, PAUSE, ScriptedModel, Status, say
from tests.integration.worker.worker_fixture import artifact, until
from tests.support import active, eventually

KEY = "the-real-model-key"
CLIENT = Path(__file__).with_name("gateway_client.py")
CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
each_route = pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
streamed_and_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
PRICE = {"input": 1000, "output": 2000, "cache_read": 100}
COST = (6 * 1000 + 4 * 100 + 5 * 2000) / 1e6


@dataclass
class Attempt:
    code: str | None
    retryable: bool
    usage: Usage | None
    summary: str | None
    log: str
    replies: list
    guarantees: object
    staged: bool


@pytest.fixture
async def model(monkeypatch):
    monkeypatch.setenv("MODEL_KEY", KEY)
    model = ScriptedModel(KEY)
    model.script = [say("Done.")]
    async with TestServer(model.app) as server:
        model.origin = f"http://127.0.0.1:{server.port}"
        model.table = {"model": "openai/mock", "base_url": f"{model.origin}/v1", "api_key_env": "MODEL_KEY"}
        yield model
        model.released.set()


@pytest.fixture
def attempt(worker_fixture, model):
    async def attempt(*calls, table=None, **assignment):
        calls = [{"path": CHAT} | each for each in calls or [{}]]
        name = "anthropic/mock" if calls[0]["path"] == MESSAGES else "openai/mock"
        argv = [sys.executable, "-I", "-S", "-c", CLIENT.read_text(), json.dumps(calls)]
        config = worker_fixture.configure(
            "command", argv=argv, **model.table | {"model": name} | (table or {})
        )
        started = []

        async def start(guarantees):
            started.append(guarantees)
            return True

        async with AdapterRunner(config) as runner:
            result, report, journal = await runner.run(worker_fixture.assignment(**assignment), start)
        if journal:
            journal.delete()
        print(log := artifact(result, "log"))
        replies = [json.loads(line[6:]) for line in log.splitlines() if line.startswith("reply ")]
        guarantees = started[0] if started else None
        return Attempt(
            result.error_code,
            result.retryable,
            report.usage,
            report.summary,
            log,
            replies,
            guarantees,
            bool(journal),
        )

    return attempt


@each_route
@streamed_and_not
async def test_usage_cost_and_summary_come_from_the_wire(attempt, model, path, stream):
    model.script, reported = [say("First."), say("Done.")], []
    call = {"path": path, "body": {"stream": stream}}
    ended = await attempt(call, call, table={"price": PRICE}, report_usage=reported.append)
    assert (ended.code, ended.summary, ended.staged) == (None, "Done.", True)
    assert ended.usage == Usage(*model.reported, pytest.approx(2 * COST))
    assert [usage.input_tokens for usage in reported] == [10, 20]
    assert ended.guarantees.isolated and ended.guarantees.metered


@pytest.mark.parametrize("asked", [False, True])
async def test_a_stream_shows_its_usage_only_to_a_program_that_asked(attempt, asked):
    ended = await attempt({"body": {"stream": True, "stream_options": {"include_usage": asked}}})
    assert ("usage" in ended.replies[0]["text"]) == asked
    assert ended.replies[0]["text"].endswith("data: [DONE]\n\n")
    assert ended.usage == Usage(10, 5, None)


async def test_a_known_model_has_its_list_price(attempt):
    ended = await attempt({"path": MESSAGES}, table={"model": "anthropic/claude-sonnet-4-5"})
    assert ended.usage.cost_usd == pytest.approx((6 * 3 + 4 * 0.3 + 5 * 15) / 1e6)


@each_route
async def test_a_stream_is_not_buffered(attempt, model, worker_fixture, path):
    model.script = [PAUSE]
    running = asyncio.create_task(attempt({"path": path, "body": {"stream": True}}))
    await until(lambda: "the stream has begun" in worker_fixture.progress)
    model.released.set()
    assert (await running).code is None


@pytest.mark.parametrize(
    ("call", "status", "named"),
    [
        ({"key": "another-attempts-key"}, 401, "without this attempt's key"),
        ({"path": "/v1/files"}, 404, "POST /v1/files"),
        ({"body": {"model": "dearer"}}, 400, "'dearer'"),
        ({"body": {"web_search_options": {}}}, 400, "web_search_options"),
        ({"path": RESPONSES, "body": {"tools": [{"type": "mcp"}]}}, 400, "'mcp'"),
        ({"path": RESPONSES, "body": {"background": True}}, 400, "background"),
        ({"path": MESSAGES, "body": {"tools": [{"type": "web_fetch_20250910"}]}}, 400, "web_fetch"),
        ({"body": {"messages": [{"content": [{"image_url": {"url": "http://a.test/"}}]}]}}, 400, "a.test"),
    ],
)
async def test_only_inference_on_the_configured_model_is_relayed(attempt, model, call, status, named):
    ended = await attempt(call)
    assert (ended.replies[0]["status"], model.requests, ended.usage) == (status, [], Usage())
    assert any(line.startswith("[worker] refused") and named in line for line in ended.log.splitlines())


@pytest.mark.parametrize(
    ("status", "code", "retryable"),
    [
        (400, "model_rejected", False),
        (401, "model_unauthorized", False),
        (402, "model_rejected", False),
        (403, "model_unauthorized", False),
        (404, "model_rejected", False),
        (429, "model_failed", True),
        (529, "model_failed", True),
    ],
)
async def test_the_status_of_the_last_call_decides_the_error(attempt, model, status, code, retryable):
    model.script = [status]
    ended = await attempt()
    assert (ended.code, ended.retryable, ended.usage) == (code, retryable, Usage())
    assert f"the model answered {status}" in ended.log


async def test_a_program_may_recover_from_failed_calls_until_too_many_fail_in_a_row(attempt, model):
    model.script = [400, say("Done."), 500, say("Done."), 500]
    assert (await attempt(*[{}] * 4, table={"max_failed_calls": 2})).code is None
    assert (await attempt(*[{}] * 9, table={"max_failed_calls": 2})).code == "model_failed"
    assert len(model.requests) == 4 + 2


async def test_retry_after_is_passed_on_and_obeyed(attempt, model):
    model.script = [Status(429, retry_after=1), say("Done.")]
    ended = await attempt({}, {})
    assert (ended.code, ended.replies[0]["retry_after"]) == (None, "1")
    assert model.request_times[1] - model.request_times[0] >= 0.99


async def test_a_model_that_hangs_times_out(attempt, model):
    model.script = [HANG]
    ended = await attempt(table={"model_timeout_seconds": 0.2})
    assert (ended.code, ended.retryable, ended.replies[0]["status"]) == ("model_failed", True, 504)


async def test_a_model_that_cannot_be_reached_costs_nothing(attempt):
    ended = await attempt(table={"base_url": f"http://127.0.0.1:{unused_port()}/v1"})
    assert (ended.code, ended.replies[0]["status"], ended.usage) == ("model_failed", 502, Usage())


@each_route
@streamed_and_not
async def test_a_reply_that_breaks_off_fails_and_is_charged(attempt, model, path, stream):
    model.script = [BREAK]
    ended = await attempt({"path": path, "body": {"stream": stream}}, table={"price": PRICE})
    assert (ended.code, ended.retryable, ended.summary) == ("model_failed", True, None)
    assert ended.replies[0]["status"] == ("broken" if stream else 502)
    assert ended.usage.input_tokens >= 10 and ended.usage.cost_usd > 0
    assert (ended.usage.output_tokens >= 8) == stream


async def test_a_call_that_a_cancel_cuts_short_is_charged(attempt, model, worker_fixture):
    model.script = [HANG]
    running = asyncio.create_task(attempt())
    await until(lambda: model.requests)
    worker_fixture.stop.set()
    ended = await running
    assert ended.code is None and not ended.staged and ended.usage.input_tokens > 0


@pytest.mark.parametrize(
    ("table", "assignment", "calls"),
    [
        ({}, {"max_tokens": 20}, 2),
        ({}, {"max_tokens": 30}, 2),
        ({}, {"max_tokens": 44}, 3),
        ({"max_tokens": 20}, {}, 2),
        ({"max_tokens": 1000}, {"max_tokens": 20, "earlier_usage": Usage(5, 5)}, 1),
        ({"price": PRICE}, {"max_cost_usd": 1.5 * COST}, 2),
        ({"price": PRICE, "max_cost_usd": 1.5 * COST}, {"earlier_usage": Usage(1, 1, COST)}, 1),
    ],
)
async def test_a_cap_ends_the_job_and_nothing_is_applied(attempt, model, table, assignment, calls):
    ended = await attempt({}, {}, {}, table=table, **assignment)
    assert (ended.code, ended.retryable, ended.staged) == ("budget_exceeded", False, False)
    assert (len(model.requests), ended.usage.input_tokens) == (calls, 10 * calls)


async def test_a_job_may_use_exactly_its_cap_and_its_own_cap_beats_the_default(attempt):
    assert (await attempt({}, {}, table={"max_tokens": 1}, max_tokens=30)).code is None


@pytest.mark.parametrize(
    ("assignment", "code"),
    [
        ({"max_cost_usd": 5}, "price_unknown"),
        ({"max_tokens": 9, "earlier_usage": Usage(9)}, "budget_exceeded"),
    ],
)
async def test_a_cap_that_cannot_be_kept_refuses_the_job_before_it_starts(attempt, assignment, code):
    ended = await attempt(**assignment)
    assert (ended.code, ended.guarantees) == (code, None)


@pytest.mark.parametrize(("confinement", "network"), [("bubblewrap", True), ("container", False)])
async def test_the_gateway_serves_a_program_on_the_machines_network(
    attempt, worker_fixture, confinement, network
):
    worker_fixture.confinement = confinement
    ended = await attempt(table={"network": network})
    assert (ended.code, ended.usage) == (None, Usage(10, 5, None))
    assert ended.guarantees.metered and not ended.guarantees.isolated


async def test_without_the_gateway_the_program_has_the_key_and_is_not_metered(attempt, model):
    ended = await attempt(table={"gateway": False, "network": [model.origin.removeprefix("http://")]})
    assert (ended.code, ended.usage, ended.guarantees.metered) == (None, None, False)


WORKER = """
import asyncio, pathlib, sys
from memind_orchestrator.worker.config import load_config
from tests.integration.worker.worker_fixture import WorkerFixture, artifact
fixture = WorkerFixture(pathlib.Path(sys.argv[1], "other"))
print(artifact(asyncio.run(fixture.run(load_config(pathlib.Path(sys.argv[2])))), "log"))
"""


@pytest.mark.parametrize("network", [False, True])
async def test_a_shell_finds_the_key_nowhere(each_confinement, model, network):
    """In a worker of its own, as /proc shows only the environment that a process started with."""
    search = 'env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find "$HOME/.." . -type f -exec cat {} +'
    if (
        each_confinement.confinement == "container"
    ):  # only its own worker and supervisor, of this machine's processes
        search = search.replace("[0-9]*", "{$PPID,$(cut -d' ' -f4 /proc/$PPID/stat)}")
    # In capitals, or the log's redaction would hide a key that was found.
    argv = ["bash", "-c", f"({search}) | tr a-z A-Z"]
    each_confinement.configure("command", argv=argv, network=network, **model.table)
    arguments = ["-c", WORKER, each_confinement.folder, each_confinement.file]
    worker = await asyncio.create_subprocess_exec(sys.executable, *arguments, stdout=-1, env=os.environ)
    found = (await worker.communicate())[0].decode()
    assert "OPENAI_API_KEY=ATTEMPT-" in found
    assert KEY.upper() not in found


async def test_a_check_gets_no_model(worker_fixture, model):
    worker_fixture.rules = {"verify": [["sh", "-c", "env"]]}
    result = await worker_fixture.shell("touch made", model.table)
    assert "PATH=" in artifact(result, "checks")
    assert "OPENAI" not in artifact(result, "checks")


@pytest.mark.parametrize(
    ("table", "advice"),
    [
        ({"model": "bedrock/claude"}, "gateway = false"),
        ({"secret_env": ["MODEL_KEY"]}, "would give the agent the model's key"),
        ({"gateway": False}, "list its host in network"),
        ({"gateway": False, "network": True, "max_tokens": 5}, "need a model behind the gateway"),
        ({"network": ["https://example.com"]}, "is not a host"),
        ({"network": ["*"]}, "is not a host"),
        ({"network": ["localhost"]}, "needs a port"),
        ({"network": "example.com"}, "a list of hosts"),
    ],
)
async def test_a_table_that_cannot_work_is_explained(worker_fixture, model, table, advice):
    with pytest.raises(SetupError, match=advice):
        worker_fixture.shell_config("true", **model.table | table)


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


async def test_a_runs_cap_counts_its_earlier_attempt_and_usage_shows_while_it_runs(
    stack, client, model, worker_fixture
):
    script = f'"$@"; echo called; [ $MEMIND_JOB_ATTEMPT = 2 ] || exit {os.EX_TEMPFAIL}'
    calls = json.dumps([{"path": CHAT}] * 2)
    argv = ["sh", "-c", script, "sh", sys.executable, "-I", "-S", "-c", CLIENT.read_text(), calls]
    worker_fixture.configure("command", argv=argv, read_only=[sys.prefix, sys.base_prefix], **model.table)
    model.script, model.late_reply = [say("One."), HANG, say("Three.")], say("Two.")
    request = active(
        None, "Go.", executor="command", workspace=worker_fixture.alias, max_tokens=40, max_attempts=2
    )

    async with stack.worker(worker_fixture.file):
        run = await client.start_run(request)

        async def has_usage():
            return (await client.get_result(run.run_id)).usage == Usage(10, 5, None)

        await eventually(has_usage)
        model.released.set()
        await client.wait_for_run(run.run_id)
    result = await client.get_result(run.run_id)
    assert (result.reason, result.usage, result.summary) == ("budget_exceeded", Usage(30, 15, None), "Three.")
    assert result.native_may_run and not (worker_fixture.workspace / "made").exists()
