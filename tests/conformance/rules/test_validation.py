"""An enforced validation gate clears a run only for a committed verdict of `passed`."""

from tests.conformance.driver import task
from tests.support import paused

PASSED = {"id": "schema", "status": "passed"}
FAILED = {"id": "links", "status": "failed", "errorCode": "dead_link"}
SKIPPED = {"id": "links", "status": "skipped"}


async def test_the_gate_gives_the_orchestrators_verdict(portal, client):
    kit = await portal.start_in("shadow", page_data_validation_gate_enabled=1)
    assert await kit.validate(run := task(), PASSED, FAILED) == "failed"
    assert await kit.validate(run, PASSED, SKIPPED | {"required": False}, publicationCount=2) == "passed"
    assert (await client.get_run(run["runId"])).validation.publication_count == 2
    assert await kit.validate(task(), PASSED, SKIPPED) == "inconclusive"
    assert await kit.validate(task(), PASSED, PASSED) == "invalid"
    assert await kit.validate(task(workflow="chat"), PASSED) == "not_selected"


async def test_the_gate_stays_closed_when_no_verdict_comes_in_time(portal):
    kit = await portal.start_in("shadow", page_data_validation_gate_enabled=1, validation_timeout_ms=200)
    with paused(portal.stack.processes()["api"]):
        assert await kit.validate(task(), PASSED) == "timeout"


async def test_without_the_gate_it_does_not_wait_and_the_verdict_is_only_recorded(portal, client):
    kit = await portal.start_in("shadow")
    with paused(portal.stack.processes()["api"]):
        await kit.observe(run := task())
        assert await kit.validate(run, FAILED, pageCount=3) == "not_enforced"
    await kit.close()
    validation = (await client.get_run(run["runId"])).validation
    assert (validation.verdict, validation.page_count) == ("failed", 3)
    await kit.reported(run, "execution_planned", "shadow_completed")
