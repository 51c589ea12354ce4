"""Applies committed journals and reports them, and clears up those that lost workers left behind."""

import asyncio
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from memind_orchestrator.client import Client
from memind_orchestrator.runtime.process import log
from memind_orchestrator.runtime.retry import retry_forever
from memind_orchestrator.worker.aliases import Workspaces
from memind_orchestrator.worker.assignment import JobEnded
from memind_orchestrator.worker.report import first_paths
from memind_orchestrator.worker.threads import in_thread
from memind_orchestrator.worker.workspace import Journal, WorkspaceError, find_journal, list_journals
from memind_schemas.errors import Refusal
from memind_schemas.workers import GetAttemptStatus, ReportApplied, UnappliedCommit


class Journals:
    def __init__(self, client: Client, worker_id: str, workspaces: Workspaces) -> None:
        self._client = client
        self._worker_id = worker_id
        self._workspaces = workspaces
        self._unapplied: asyncio.Queue[UnappliedCommit] = asyncio.Queue()
        self._recovering: set[UnappliedCommit] = set()

    async def apply(self, journal: Journal) -> None:
        """Apply a committed journal, and end its job.

        After an error that may pass, the job stays committed. The engine then offers it in heartbeat
        replies until a worker has applied it, or its deadline has passed.
        """
        job_id, attempt = journal.job_id, journal.attempt
        try:
            applied = await in_thread(journal.apply)
        except WorkspaceError as error:
            log.warning("apply_failed", job=job_id, error_code=error.code)
            if error.retryable:
                return
            await self._report(job_id, attempt, complete=False)
        else:
            await self._report(job_id, attempt, complete=not applied.unapplied, conflicts=applied.unapplied)
        await asyncio.to_thread(journal.delete)

    def recover(self, commits: Iterable[UnappliedCommit]) -> None:
        """Have `recover_forever` finish these commits of lost workers."""
        for commit in set(commits) - self._recovering:
            self._recovering.add(commit)
            self._unapplied.put_nowait(commit)

    async def recover_forever(self) -> None:
        """Each has a task of its own, since a frozen worker may still hold one journal's lock."""
        async with asyncio.TaskGroup() as recoveries:
            while True:
                recoveries.create_task(self._recover(await self._unapplied.get()))

    async def sweep(self) -> None:
        """Clear up every journal whose attempt is over."""
        for journal in await asyncio.to_thread(self._all):
            ask = partial(self._client.attempt_status, GetAttemptStatus(journal.job_id, journal.attempt))
            try:
                status = await retry_forever("attempt_status", ask)
                if status.in_doubt and await asyncio.to_thread(journal.has_begun):
                    await self.apply(journal)  # it proves a commit, which the restored log may lack
                elif not status.open:
                    await in_thread(journal.finish_or_discard)
            except (WorkspaceError, Refusal) as error:
                log.warning("journal_not_cleared", job=journal.job_id, error_code=error.code)

    async def _recover(self, commit: UnappliedCommit) -> None:
        try:
            folder = self._workspaces.locate(commit.workspace).folder
            log.info("journal_recovering", job=commit.job_id, attempt=commit.attempt)
            if journal := await asyncio.to_thread(find_journal, folder, commit.job_id, commit.attempt):
                await self.apply(journal)
            else:
                await self._report(commit.job_id, commit.attempt, complete=False)
        except (JobEnded, WorkspaceError) as error:
            log.warning("journal_not_recovered", job=commit.job_id, cause=str(error))
        finally:
            self._recovering.remove(commit)

    async def _report(
        self, job_id: str, attempt: int, *, complete: bool, conflicts: tuple[str, ...] = ()
    ) -> None:
        report = ReportApplied(self._worker_id, job_id, attempt, complete, tuple(first_paths(conflicts)))
        try:
            await retry_forever("job_applied", partial(self._client.report_applied, report))
        except Refusal as refusal:
            # The run was deleted since, or the log was restored and lacks the commit.
            if refusal.code not in ("not_found", "invalid_request"):
                raise
            log.warning("applied_commit_unknown", job=job_id, attempt=attempt, cause=refusal.message)

    def _all(self) -> list[Journal]:
        return [journal for folder in self._workspaces.folders() for journal in _journals_in(folder)]


def _journals_in(folder: Path) -> list[Journal]:
    try:
        return list_journals(folder)
    except WorkspaceError:
        return []  # the workspace's next job reports this
