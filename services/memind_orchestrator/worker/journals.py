"""Applies committed journals and reports them, and clears up those that lost workers left behind."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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
from memind_schemas.workers import AttemptStatus, GetAttemptStatus, ReportApplied, UnappliedCommit


class Journals:
    def __init__(self, client: Client, worker_id: str, workspaces: Workspaces) -> None:
        self._client = client
        self._worker_id = worker_id
        self._workspaces = workspaces
        self._unapplied: asyncio.Queue[UnappliedCommit] = asyncio.Queue()
        self._recovering: set[UnappliedCommit] = set()

    async def apply(self, journal: Journal) -> None:
        """Apply a committed journal, and end its job.

        After a transient error, the job stays committed. The engine then offers it in heartbeat
        replies until a worker has applied it, or its deadline has passed.
        """
        job_id, attempt = journal.job_id, journal.attempt
        try:
            applied = await in_thread(journal.apply)
        except WorkspaceError as error:
            status = await self._status(journal)
            if not (status.open or status.in_doubt):  # another worker finished it while this one was frozen
                log.info("journal_no_longer_needed", job=job_id, attempt=attempt)
                return
            log.warning("apply_failed", job=job_id, error_code=error.code)
            if error.retryable:
                return
            await self._report(job_id, attempt, complete=False)
        else:
            await self._report(job_id, attempt, complete=not applied.unapplied, conflicts=applied.unapplied)
        await self.delete(journal)

    async def delete(self, journal: Journal) -> None:
        """Delete a journal. If that fails, a later sweep deletes it."""
        with _logging_failure(journal):
            await in_thread(journal.delete)

    async def clear(self, workspace: Path, stop: asyncio.Event) -> None:
        """Clear up the journals of a workspace's ended attempts, so that it can be copied. Raises WorkspaceError.

        The engine is asked about each: if the caller's lease has expired, one may belong to the workspace's next job.
        """
        for journal in await asyncio.to_thread(list_journals, workspace):
            await self._clear_if_ended(journal, stop)

    def recover(self, commits: Iterable[UnappliedCommit]) -> None:
        """Have `recover_forever` finish these commits of lost workers."""
        for commit in set(commits) - self._recovering:
            self._recovering.add(commit)
            self._unapplied.put_nowait(commit)

    async def recover_forever(self) -> None:
        """Finish each lost commit in its own task, since a frozen worker may still hold a journal's lock."""
        async with asyncio.TaskGroup() as recoveries:
            while True:
                recoveries.create_task(self._recover(await self._unapplied.get()))

    async def sweep(self) -> None:
        """Clear up every journal whose attempt is over."""
        for journal in await asyncio.to_thread(self._all):
            with _logging_failure(journal):
                await self._clear_if_ended(journal)

    async def _clear_if_ended(self, journal: Journal, stop: asyncio.Event | None = None) -> None:
        status = await self._status(journal)
        if status.in_doubt and await asyncio.to_thread(journal.has_begun):
            await self.apply(journal)  # it proves a commit, which the restored log may lack
        elif not status.open:
            await in_thread(journal.finish_or_discard, stop)

    async def _status(self, journal: Journal) -> AttemptStatus:
        ask = partial(self._client.attempt_status, GetAttemptStatus(journal.job_id, journal.attempt))
        try:
            return await retry_forever("attempt_status", ask)
        except Refusal as refusal:
            if refusal.code != "invalid_request":  # the folder's name holds no possible job id
                raise
            return AttemptStatus(open=False, position=0)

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


@contextmanager
def _logging_failure(journal: Journal) -> Iterator[None]:
    try:
        yield
    except (WorkspaceError, Refusal) as error:
        log.warning("journal_not_cleared", job=journal.job_id, error_code=error.code)


def _journals_in(folder: Path) -> list[Journal]:
    try:
        return list_journals(folder)
    except WorkspaceError:
        return []  # the workspace's next job reports this
