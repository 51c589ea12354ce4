"""The Portal kit with a real worker: a task's effects happen once, whichever engine ends up with it."""

import pytest

from memind_orchestrator.portal import Work
from tests.integration.worker.worker_fixture import WorkerFixture
from tests.portals import kit_for, task
from tests.support import new_id


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


@pytest.mark.parametrize(
    ("line", "cause", "page"), [("agent", None, "agent\n"), ("broken", "verify_failed", "native\n")]
)
async def test_native_takes_over_only_if_a_check_discards_the_agents_work(stack, tmp_path, line, cause, page):
    site = WorkerFixture(tmp_path, alias=new_id())
    site.rules = {"verify": [["sh", "-c", "! grep -q broken page"]]}
    site.shell_config(f"echo {line} >> page")
    run = task()
    work = Work(
        instruction="Add a line", executor="command", workspace=site.alias, tenant_id="t1", authorized=True
    )
    async with stack.worker(site.file), kit_for(stack, handoff_enabled=1) as kit:
        handoff = await kit.hand_off(run, work)
        if handoff.engine == "native":
            with (site.workspace / "page").open("a") as file:
                file.write("native\n")
        result = await kit.result(run)
    assert (handoff.cause, (site.workspace / "page").read_text()) == (cause, page)
    assert ([each.path for each in result.files_changed], result.applied) == (["page"], cause is None)
