"""The real agents, as `ops/install-agents` leaves them, each set up to talk to a scripted model."""

import asyncio
import os
import signal
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from aiohttp.test_utils import TestServer, unused_port

from memind_schemas.runs import RunResult
from tests.agents.scripted_model import ScriptedModel
from tests.integration.worker.worker_fixture import WorkerFixture, until
from tests.support import active

AGENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "memind-orchestrator" / "agents"
MODEL_KEY = "the-scripted-model-key"
GOOSE_KEY = "the-goose-secret-key"


@dataclass
class Agent:
    executor: str
    table: dict
    server: asyncio.subprocess.Process | None = None


@dataclass
class Ending:
    outcome: str
    error_code: str | None
    held: bool
    diff: str
    log: str
    result: RunResult


def installed(name):
    program = AGENTS / name / "bin" / name
    if not program.exists():
        pytest.fail(f"{program} is missing; run ops/install-agents")
    return str(program)


@pytest.fixture
def worker_fixture(tmp_path):
    worker_fixture = WorkerFixture(tmp_path, alias=tmp_path.name)
    worker_fixture.commit({"a.txt": "old\n"})
    return worker_fixture


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


@pytest.fixture
def run(stack, worker_fixture, client):
    """Takes an instruction through a run and a real worker, cancelling it once `cancel_when()` holds."""

    async def run(agent, instruction, cancel_when=None):
        worker_fixture.configure(agent.executor, **agent.table)
        async with stack.worker(worker_fixture.file):
            started = await client.start_run(
                active(None, instruction, executor=agent.executor, workspace=worker_fixture.alias)
            )
            ended = asyncio.create_task(client.wait_for_run(started.run_id))
            if cancel_when:
                await until(lambda: ended.done() or cancel_when(), 90)
                await client.cancel_run(started.run_id)
            status = (await ended).status
        job = await client.get_job(started.job_id)
        texts = {
            each.name: (await client.fetch_artifact(each)).decode(errors="replace") for each in job.artifacts
        }
        print(texts.get("log"))
        held = worker_fixture.alias in [hold.workspace for hold in (await client.get_fleet()).held_workspaces]
        result = await client.get_result(started.run_id)
        return Ending(status, job.reason, held, texts.get("diff", ""), texts.get("log", ""), result)

    return run


@pytest.fixture
async def model(monkeypatch):
    monkeypatch.setenv("MODEL_KEY", MODEL_KEY)
    model = ScriptedModel(MODEL_KEY)
    async with TestServer(model.app) as server:
        model.origin = f"http://127.0.0.1:{server.port}"
        yield model
        model.released.set()


@pytest.fixture
def agent_env(worker_fixture, model):
    # The model's server is no proxy, so the agents' update checks and downloads end there.
    return {
        "MARK": worker_fixture.mark,
        "https_proxy": model.origin,
        "http_proxy": model.origin,
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture
def process_table(model, agent_env):
    return {
        "model": "openai/mock",
        "base_url": f"{model.origin}/v1",
        "api_key_env": "MODEL_KEY",
        "env": agent_env,
    }


@pytest.fixture
def aider(process_table):
    return Agent("aider", process_table | {"program": installed("aider"), "edit_format": "diff"})


@pytest.fixture
def openhands(process_table):
    return Agent("openhands", process_table | {"program": installed("openhands"), "model_attempts": 1})


@pytest.fixture
def goose_env():
    return {}


@pytest.fixture
def goose_acp(process_table, goose_env):
    env = process_table["env"] | {"GOOSE_PROVIDER_SKIP_BACKOFF": "true"} | goose_env
    return Agent("acp", process_table | {"argv": [installed("goose"), "acp"], "env": env})


@pytest.fixture
def goose_options():
    return []


@pytest.fixture
async def goose(tmp_path, monkeypatch, model, agent_env, goose_env, goose_options):
    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = unused_port()
    monkeypatch.setenv("GOOSE_KEY", GOOSE_KEY)
    env = agent_env | {
        "PATH": os.defpath,
        "HOME": str(tmp_path / "goose-home"),
        "GOOSE_SERVER__SECRET_KEY": GOOSE_KEY,
        "GOOSE_PROVIDER": "openai",
        "GOOSE_MODEL": "mock",
        "GOOSE_TELEMETRY_OFF": "1",
        "GOOSE_DISABLE_KEYRING": "1",
        "GOOSE_DISABLE_SESSION_NAMING": "true",
        "GOOSE_PROVIDER_SKIP_BACKOFF": "true",
        "OPENAI_HOST": model.origin,
        "OPENAI_API_KEY": MODEL_KEY,
        **goose_env,
    }
    argv = [installed("goose"), "serve", "--port", str(port), "--with-builtin", "developer", *goose_options]
    server = await asyncio.create_subprocess_exec(*argv, env=env, cwd=tmp_path, start_new_session=True)
    try:
        await until(listening)
        yield Agent("goosed", {"url": f"http://127.0.0.1:{port}", "secret_key_env": "GOOSE_KEY"}, server)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        await server.wait()
