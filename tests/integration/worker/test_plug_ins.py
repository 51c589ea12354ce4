"""Adapters that another distribution provides."""

import sys

import pytest

from memind_orchestrator.worker.assignment import Artifact
from tests.integration.worker.worker_fixture import artifact

PLUG_IN = """
from memind_orchestrator.worker.assignment import Artifact, Result
from memind_orchestrator.worker.settings import AdapterSettings

class Greeter:
    class Settings(AdapterSettings):
        greeting: str
        diff: bool = False

    fenced = False

    def __init__(self, settings, sandbox):
        self.greeting = settings.greeting

    async def run(self, task):
        if not task.assignment.instruction:
            return Result("failed", "Not A Code")
        return Result("succeeded", artifacts=(Artifact("greeting", "text/plain", self.greeting.encode()),))
"""


@pytest.fixture
def config(worker_fixture, monkeypatch):
    worker_fixture.plug_in("greeter", "Greeter", PLUG_IN)
    monkeypatch.syspath_prepend(worker_fixture.folder)
    yield worker_fixture.configure("greeter", greeting="hello")
    del sys.modules["greeter"]


async def test_a_plug_in_is_found_by_its_entry_point(worker_fixture, config):
    result = await worker_fixture.run(config)
    assert (result.outcome, result.artifacts) == (
        "succeeded",
        (Artifact("greeting", "text/plain", b"hello"),),
    )


async def test_a_crash_fails_the_job_alone(worker_fixture, config):
    result = await worker_fixture.run(config, instruction="")
    assert (result.error_code, result.confirmed_stopped) == ("adapter_crashed", False)
    assert "'Not A Code' must match" in artifact(result, "log")
