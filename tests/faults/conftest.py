"""Command-line options of the storm."""

import pytest


def pytest_addoption(parser):
    group = parser.getgroup("faults")
    group.addoption(
        "--seed", type=int, default=1, help="chooses the storm's traffic and the order of its faults"
    )
    group.addoption("--long", action="store_true", help="every fault five times, and outages of five minutes")


@pytest.fixture
def seed(request):
    return request.config.getoption("seed")


@pytest.fixture
def long(request):
    return request.config.getoption("long")
