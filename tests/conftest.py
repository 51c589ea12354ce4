"""Fixtures that start real stacks and connect to them."""

import asyncio
import os
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import pytest
from hypothesis import settings

from memind_orchestrator.broker import connection
from memind_orchestrator.local import programs
from memind_orchestrator.local.postgres import Postgres
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.workers import Heartbeat
from ops.harness import Stack
from tests.pooling import PooledStack, find_pgbouncer
from tests.support import ACTIVE_ROUTING, EXECUTORS, OPEN_GATES, database_of

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

_UNIT_TESTS = Path(__file__).with_name("unit")


def pytest_addoption(parser):
    parser.addoption(
        "--pooler", choices=("session", "transaction"), help="put PgBouncer in this mode before each stack"
    )


def pytest_report_header():
    def version(program):
        argv, environment = [program.path, "--version"], os.environ | program.environment
        return subprocess.check_output(argv, env=environment, text=True).splitlines()[0]

    try:
        found = [programs.find("postgres"), programs.find("nats-server"), find_pgbouncer()]
    except programs.MissingProgram:
        return None
    return ", ".join(map(version, found))


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """A unit test is in the fast tier unless it is marked `slow`. Any other test needs the `fast` marker."""
    for item in items:
        if item.path.is_relative_to(_UNIT_TESTS) and not item.get_closest_marker("slow"):
            item.add_marker("fast")


def _run_in_thread(coroutine):
    """`asyncio.run` in the main thread would unset the tests' event loop."""
    with ThreadPoolExecutor() as thread:
        thread.submit(asyncio.run, coroutine).result()


@pytest.fixture(scope="session")
def make_stack(tmp_path_factory, pytestconfig):
    """Like `Stack`, but quicker to start: initdb runs once, and each stack gets a copy of its output."""
    template = tmp_path_factory.mktemp("template")
    url = f"postgresql://memind:{secrets.token_hex()}@127.0.0.1:0/memind"  # `up` chooses the port
    (template / "env").write_text(f"{SETTING_PREFIX}DATABASE_URL={url}\n")
    (template / "logs").mkdir()
    postgres = Postgres(template, url)
    with postgres.child() as server:
        _run_in_thread(postgres.initialise(server))

    def make(data_dir, pooler=pytestconfig.option.pooler, **settings):
        if not data_dir.exists():
            subprocess.run(["cp", "-a", template, data_dir], check=True)  # shutil would not keep the owner
        return PooledStack(data_dir, pooler, **settings) if pooler else Stack(data_dir, **settings)

    return make


@pytest.fixture(scope="session")
def shared_stack(tmp_path_factory, pytestconfig):
    """It starts from an empty directory, as a user's first `up` does."""
    data_dir, pooler = tmp_path_factory.mktemp("shared") / "stack", pytestconfig.option.pooler
    with PooledStack(data_dir, pooler) if pooler else Stack(data_dir) as stack:
        yield stack


@pytest.fixture
def stack(shared_stack):
    """A stack with default settings. All tests share it, so a test that breaks it must use `new_stack`."""
    return shared_stack


@pytest.fixture(scope="module")
def own_stack(request, tmp_path_factory, make_stack):
    """A stack that one module's tests share, with the module's `SETTINGS` if it has any."""
    settings = getattr(request.module, "SETTINGS", {})
    with make_stack(tmp_path_factory.mktemp("own") / "stack", **settings) as stack:
        yield stack


@pytest.fixture(scope="module")
def open_stack(request, tmp_path_factory, make_stack):
    """Like `own_stack`, with every gate open and routing in active mode."""
    settings = OPEN_GATES | getattr(request.module, "SETTINGS", {})
    with make_stack(tmp_path_factory.mktemp("open") / "stack", **settings) as stack:

        async def route():
            async with stack.client("admin") as admin:
                await admin.set_routing(ACTIVE_ROUTING)

        _run_in_thread(route())
        yield stack


@pytest.fixture
def new_stack(tmp_path, make_stack):
    """A function that starts a stack for this test alone. That takes seconds, so share one if you can."""
    with ExitStack() as started:
        yield lambda **settings: started.enter_context(make_stack(tmp_path / "stack", **settings))


@pytest.fixture(scope="session")
def node_package(pytestconfig):
    """The folder of the TypeScript package, which is built and linked into examples/node."""
    subprocess.run([pytestconfig.rootpath / "ops/setup-node"], check=True)
    return pytestconfig.rootpath / "clients/typescript"


@pytest.fixture
async def client(stack):
    async with stack.client() as client:
        yield client


@pytest.fixture
async def admin(stack):
    async with stack.client("admin") as client:
        yield client


@pytest.fixture
async def worker(stack):
    """The client of a worker that has sent a heartbeat, for tests that send a worker's commands themselves."""
    async with stack.client("worker") as client:
        await client.heartbeat(Heartbeat("w1", EXECUTORS))
        yield client


@pytest.fixture
async def http(stack):
    headers = {"Authorization": f"Bearer {stack.setting('service_token')}"}
    async with aiohttp.ClientSession(stack.setting("url"), headers=headers) as session:
        yield session


@pytest.fixture
async def db(stack):
    async with database_of(stack) as db:
        yield db


@pytest.fixture
async def nats_as(stack):
    """A function that connects as a NATS user. The connection's `.errors` lists the broker's errors."""
    opened = []

    async def connect(user):
        errors = []

        async def record_error(error):
            errors.append(str(error))

        token = stack.setting("internal_token" if user == "streams" else f"{user}_token")
        opened.append(await connection.connect(stack.setting("nats_url"), user, token, on_error=record_error))
        opened[-1].errors = errors
        return opened[-1]

    yield connect
    for each in opened:
        await each.close()
