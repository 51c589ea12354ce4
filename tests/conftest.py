"""Real stacks, and plain connections to them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import aiohttp
import pytest
from hypothesis import settings

from memind_orchestrator.broker import connection
from memind_schemas.workers import Heartbeat
from ops.harness import Stack
from tests.support import ACTIVE_ROUTING, EXECUTORS, OPEN_GATES, database_of

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("shared") / "stack") as stack:
        yield stack


@pytest.fixture
def stack(shared_stack):
    """A stack with default settings. Tests share it, so one that harms it must use `new_stack`."""
    return shared_stack


@pytest.fixture(scope="module")
def own_stack(request, tmp_path_factory):
    """A module's own stack, with the module's `SETTINGS` if it has any."""
    with Stack(tmp_path_factory.mktemp("own") / "stack", **getattr(request.module, "SETTINGS", {})) as stack:
        yield stack


@pytest.fixture(scope="module")
def open_stack(request, tmp_path_factory):
    """The same, with every gate open."""
    settings = OPEN_GATES | getattr(request.module, "SETTINGS", {})
    with Stack(tmp_path_factory.mktemp("open") / "stack", **settings) as stack:

        async def route():
            async with stack.client("admin") as admin:
                await admin.set_routing(ACTIVE_ROUTING)

        with ThreadPoolExecutor() as elsewhere:  # away from the tests' own event loops
            elsewhere.submit(asyncio.run, route()).result()
        yield stack


@pytest.fixture
def new_stack(tmp_path):
    with ExitStack() as started:
        yield lambda **settings: started.enter_context(Stack(tmp_path / "stack", **settings))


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
    """The client of a healthy worker, for a test that plays that part by hand."""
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
    """Connects as a NATS user. What the broker objects to collects in `.errors`."""
    opened = []

    async def connect(user):
        errors = []

        async def note(error):
            errors.append(str(error))

        token = stack.setting("internal_token" if user == "streams" else f"{user}_token")
        opened.append(await connection.connect(stack.setting("nats_url"), user, token, on_error=note))
        opened[-1].errors = errors
        return opened[-1]

    yield connect
    for each in opened:
        await each.close()
