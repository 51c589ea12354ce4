"""What a worker does with journals on a real stack, when it is not the only one to see them."""

import asyncio

import pytest

from memind_orchestrator.worker import journals as journals_module
from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.journals import Journals
from memind_orchestrator.worker.workspace import Journal, WorkspaceError
from memind_schemas.workers import CommitJob, CompleteJob
from tests.integration.test_commit import start_isolated
from tests.integration.worker.worker_fixture import WorkerFixture, start_at_once
from tests.support import active


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


@pytest.fixture
async def staged(client, worker, tmp_path):
    """A started run, its lease, its journal that adds a file, and a worker's `Journals`."""
    run = await client.start_run(active())
    lease, _ = await start_isolated(worker, run.gating.workspace)
    site = WorkerFixture(tmp_path)
    async with AdapterRunner(site.shell_config("touch added")) as runner:
        outcome = await runner.run(site.assignment(job_id=run.job_id), start_at_once)
    return run, lease, outcome.journal, Journals(worker, "w1", runner.workspaces)


@pytest.fixture
def warnings(monkeypatch):
    events = []
    monkeypatch.setattr(journals_module.log, "warning", lambda event, **_: events.append(event))
    return events


def names_in(journal):
    return [path.name for path in journal.workspace.iterdir()]


async def test_a_worker_that_lost_its_lease_spares_the_journal_of_the_next_job(client, worker, staged):
    run, lease, journal, journals = staged
    await worker.commit_job(CommitJob(*lease))
    await journals.clear(journal.workspace, asyncio.Event())
    await journals.apply(journal)
    assert ((await client.get_run(run.run_id)).status, names_in(journal)) == ("succeeded", ["added"])


async def test_the_journals_of_ended_and_impossible_attempts_are_cleared(worker, staged):
    _, lease, journal, journals = staged
    (journal.workspace / Journal(journal.workspace, "no such id", 1).name).mkdir()
    await worker.complete_job(CompleteJob(*lease, "failed"))
    await journals.clear(journal.workspace, asyncio.Event())
    assert names_in(journal) == []


async def test_a_worker_that_wakes_after_another_applied_its_journal_warns_of_nothing(
    worker, staged, warnings
):
    _, lease, journal, journals = staged
    await worker.commit_job(CommitJob(*lease))
    await journals.apply(journal)
    await journals.apply(journal)
    assert (warnings, names_in(journal)) == ([], ["added"])


async def test_a_journal_that_cannot_be_deleted_is_left_for_a_sweep(worker, staged, warnings, monkeypatch):
    def fail(*_):
        raise WorkspaceError("workspace_io_error", "the disk failed")

    _, lease, journal, journals = staged
    await worker.commit_job(CommitJob(*lease))
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "delete", fail)
        await journals.apply(journal)
    await journals.sweep()
    assert (warnings, names_in(journal)) == (["journal_not_cleared"], ["added"])
