"""Runs each rule against each kit, on one stack."""

import pytest

from memind_schemas.workers import Heartbeat
from tests.conformance.driver import Portal
from tests.conformance.kits import KITS
from tests.portals import FakeWorker, proxy
from tests.support import OPEN_GATES


def pytest_addoption(parser):
    parser.addoption(
        "--driver", action="append", help="the next word of the command that starts a kit's driver"
    )


def pytest_generate_tests(metafunc):
    if metafunc.definition.path.parent.name == "rules":
        given = metafunc.config.getoption("driver", None)
        kits = {"kit": given} if given else KITS
        metafunc.parametrize("command", kits.values(), ids=kits.keys())


@pytest.fixture(scope="package")
def stack(tmp_path_factory, make_stack):
    settings = OPEN_GATES | {"worker_timeout_ms": 600_000, "lease_ms": 600_000}
    with make_stack(tmp_path_factory.mktemp("conformance") / "stack", **settings) as stack:
        yield stack


@pytest.fixture
async def portal(request, command, stack, tmp_path):
    if command == KITS["typescript"]:
        request.getfixturevalue("node_package")
    async with proxy(stack, "url") as api, proxy(stack, "nats_url") as broker:
        yield (portal := Portal(command, stack, api, broker, tmp_path / "state"))
        await portal.kill_all()


@pytest.fixture
async def worker(stack):
    async with stack.client("worker") as client:
        await client.heartbeat(Heartbeat("w1", ("aider",)))
        yield FakeWorker(client)
