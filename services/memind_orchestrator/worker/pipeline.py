"""The steps of an attempt up to its commit: working copy, agent, change set, checks, journal.

A failure at any of them discards the copy, and leaves the workspace as it was.
"""

import asyncio
import threading
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import UNSET, UnsetType

from memind_domain.wording import first_few
from memind_orchestrator.worker.adapters.registry import Adapter
from memind_orchestrator.worker.aliases import Workspace, Workspaces
from memind_orchestrator.worker.assignment import STOPPED, Artifact, Assignment, JobEnded, Result, job_failure
from memind_orchestrator.worker.checks import TEST_PATTERNS, Checks, script_patterns
from memind_orchestrator.worker.context import JobContext
from memind_orchestrator.worker.gateway.budget import Budget, Pricing
from memind_orchestrator.worker.job_log import MAX_TEXT_BYTES, JobLog
from memind_orchestrator.worker.redaction import Redactor
from memind_orchestrator.worker.report import build_report
from memind_orchestrator.worker.settings import AdapterSettings, ProcessSettings
from memind_orchestrator.worker.threads import in_thread
from memind_orchestrator.worker.workspace import (
    ChangeSet,
    Journal,
    Policy,
    Stopped,
    WorkingCopies,
    WorkingCopy,
    WorkspaceError,
    prepare,
    revert,
    unified_diff,
)
from memind_schemas.plan.catalogue import ToolSandbox, is_as_confined
from memind_schemas.results import AttemptReport, CheckResult

VERIFY_FAILED = Result("failed", "verify_failed", retryable=True)

_MAX_NAMED_PATHS = 20


class Guarantees(NamedTuple):
    """What the worker promises the engine about an attempt. See `StartJob`."""

    working_copy: bool
    isolated: bool
    metered: bool


class Executor(NamedTuple):
    """An enabled adapter, and how this worker runs it."""

    adapter: Adapter
    settings: AdapterSettings
    checks: Checks
    confined: bool
    pricing: Pricing | None

    @property
    def is_sandboxed(self) -> bool:
        """Whether all of its work happens under bubblewrap."""
        return self.confined and self.settings.runs_in_sandbox

    @property
    def sandbox(self) -> ToolSandbox | UnsetType:
        """Its confinement, in the terms of a plan's approval."""
        settings = self.settings
        if not (self.is_sandboxed and isinstance(settings, ProcessSettings)):
            return UNSET
        return ToolSandbox(settings.network is True or tuple(map(str, settings.hosts)), settings.writable_git)

    @property
    def guarantees(self) -> Guarantees:
        settings = self.settings
        offline = self.is_sandboxed and isinstance(settings, ProcessSettings) and not settings.network
        isolated = offline if settings.isolated is None else settings.isolated
        return Guarantees(
            working_copy=not settings.in_place,
            isolated=isolated and not settings.in_place,
            metered=offline or settings.gateway_model is not None,  # offline, it can call no other model
        )


class Outcome(NamedTuple):
    result: Result
    report: AttemptReport
    journal: Journal | None
    """The changes, staged in the workspace and ready to commit. None if there is nothing to apply."""


class Pipeline:
    def __init__(
        self,
        assignment: Assignment,
        executor: Executor,
        workspaces: Workspaces,
        copies: WorkingCopies | None,
        redactor: Redactor,
    ) -> None:
        self._assignment = assignment
        self._executor = executor
        self._workspaces = workspaces
        self._copies = copies
        self._redactor = redactor
        self._log = JobLog(assignment.live_output)
        self._check_log = JobLog(assignment.live_output)
        self._context: JobContext | None = None
        self._copy: WorkingCopy | None = None
        self._changes: ChangeSet | None = None
        self._diff = b""
        self._check_results: list[CheckResult] = []
        self._journal: Journal | None = None
        self._agent_result = STOPPED
        self._copy_may_have_changed = False
        """Whether anything has run in the copy since the checkout, or since the change set was taken."""

    async def run(self, start: Callable[[Guarantees], Awaitable[bool]]) -> Outcome | None:
        try:
            self._check_approval()
            if model := self._executor.settings.gateway_model:
                Budget.of(self._assignment, model).check_start(self._executor.pricing)
            # Before the start, so that copying spends none of the timeout, and its failure declines the run.
            workspace = self._workspaces.locate(self._assignment.workspace)
            if self._assignment.clear_journals:
                await self._assignment.clear_journals(workspace.folder)
            if not self._executor.settings.in_place:
                await in_thread(partial(self._check_out, workspace), self._assignment.stop)
            if not await start(self._executor.guarantees):
                return None
            result = await self._work(workspace)
        except Exception as error:  # nothing is committed yet, so the error fails only this attempt
            result = self._result_of(error)
        finally:
            await self._release_copy()
        return await self._outcome(result)

    def _check_approval(self) -> None:
        approved = self._assignment.approved_sandbox
        if approved is not UNSET and not is_as_confined(self._executor.sandbox, approved):
            raise job_failure(
                "outside_authority",
                f"this worker confines {self._assignment.executor} less than the plan's approval allows; "
                "give the node the adapter's network and writable_git, or sandbox: false if it has no sandbox",
            )

    def _check_out(self, workspace: Workspace, stop: threading.Event) -> None:
        assert self._copies
        executor = self._executor
        self._copy = self._copies.checkout(
            self._assignment.workspace,
            workspace.folder,
            read_only=workspace.settings.read_only,
            mounted=executor.is_sandboxed,
            git_read_only=executor.is_sandboxed and not executor.settings.writable_git,
            keep_owners=executor.settings.runs_remotely,
            stop=stop,
        )

    async def _work(self, workspace: Workspace) -> Result:
        self._agent_result = result = await self._run_adapter(workspace)
        if result.outcome != "succeeded":
            if result.confirmed_stopped:
                with suppress(WorkspaceError):  # only to show what is discarded; the first cause stands
                    await asyncio.to_thread(self._take_changes, workspace)
            return result
        if self._copy and not result.confirmed_stopped:
            raise job_failure(
                "stop_unconfirmed", "the agent may still be writing, so its work is not applied"
            )
        await in_thread(partial(self._take_changes, workspace), self._assignment.stop)
        changes = self._changes
        if changes and changes.is_empty_or_ignored and self._must_change_something:
            raise job_failure("no_changes", "the agent changed no file, or only ignored ones")
        if changes is None or changes.changes:
            await self._run_checks(workspace)
        if changes and changes.changes and self._assignment.apply:
            stage = partial(prepare, changes, self._assignment.job_id, self._assignment.attempt)
            self._journal = await in_thread(stage, self._assignment.stop)
        return result

    @property
    def _must_change_something(self) -> bool:
        return self._executor.settings.is_agent and not self._assignment.allow_no_changes

    async def _run_adapter(self, workspace: Workspace) -> Result:
        if self._assignment.stop.is_set():
            return STOPPED
        adapter = self._executor.adapter
        self._copy_may_have_changed = True
        self._context = context = self._new_context(workspace, self._log)
        self._agent_result = replace(STOPPED, confirmed_stopped=adapter.fenced)  # if this task is cancelled
        try:
            return await adapter.run(context)
        except JobEnded as ended:
            return self._result_of(ended)
        except Exception:
            self._log.note(traceback.format_exc().strip())
            return Result("failed", "adapter_crashed", confirmed_stopped=adapter.fenced)
        finally:
            await context.close()

    def _take_changes(self, workspace: Workspace, stop: threading.Event | None = None) -> None:
        if self._copy is None:
            return
        settings = workspace.settings
        policy = Policy(
            exclude=tuple(settings.exclude),
            protected=(*script_patterns(settings.verify, workspace.folder), *settings.protected),
            writable_git=self._executor.settings.writable_git,
            restore_line_endings=settings.restore_line_endings,
        )
        self._changes = changes = self._copy.changes(policy, stop)
        self._copy_may_have_changed = False
        if withheld := changes.withheld:
            named = first_few(withheld, _MAX_NAMED_PATHS, lambda path: f"{path!r} ({withheld[path]})")
            self._log.note(f"not applied: {named}")
        if self._executor.settings.diff:
            self._diff = self._redactor.redact(unified_diff(changes, MAX_TEXT_BYTES, stop))

    async def _run_checks(self, workspace: Workspace) -> None:
        if not workspace.settings.verify:
            return
        if not await self._checks_pass(workspace):
            failed = self._check_results[-1].name
            raise JobEnded(VERIFY_FAILED, f"a check did not pass: {failed}; see the `checks` artifact")
        if not self._assignment.allow_test_changes:
            await self._check_with_original_tests(workspace)

    async def _check_with_original_tests(self, workspace: Workspace) -> None:
        """An agent may add and extend tests, but it must not pass only because it changed them."""
        if not (self._changes and self._copy):
            return
        tests = await asyncio.to_thread(self._changes.matching, (*TEST_PATTERNS, *workspace.settings.tests))
        if not tests:
            return
        named = first_few([change.path for change in tests], _MAX_NAMED_PATHS, repr)
        self._check_log.note(f"checking again, without the changes to {named}")
        await in_thread(partial(revert, tests, workspace.folder, self._copy.path), self._assignment.stop)
        if not await self._checks_pass(workspace):
            explanation = f"the checks pass only with the changes to {named}, but must also pass without them"
            self._check_log.note(explanation)  # The next attempt is given the end of this log.
            raise JobEnded(
                VERIFY_FAILED, f"{explanation}; if the task is to change tests, set allowTestChanges"
            )

    async def _checks_pass(self, workspace: Workspace) -> bool:
        self._copy_may_have_changed = True
        context = self._new_context(workspace, self._check_log)  # a new home, which the agent never wrote to
        try:
            self._check_results = await self._executor.checks.run(workspace.settings.verify, context)
        except JobEnded as ended:
            if not ended.result.confirmed_stopped:  # a check may still be writing in the copy
                self._agent_result = replace(self._agent_result, confirmed_stopped=False)
            raise
        finally:
            await context.close()
        return self._check_results[-1].status == "passed"

    def _new_context(self, workspace: Workspace, log: JobLog) -> JobContext:
        copy = self._copy
        return JobContext(
            self._assignment,
            log,
            self._redactor,
            source=workspace.folder,
            workspace=copy.path if copy else workspace.folder,
            copies_dir=self._copies.root if self._copies else None,
            mounted=self._executor.is_sandboxed,
            read_only=copy.mounts if copy else (),
        )

    async def _release_copy(self) -> None:
        if self._copy is None:
            return
        if self._agent_result.confirmed_stopped:
            await asyncio.to_thread(self._copy.reset, self._copy_may_have_changed)
        else:
            await asyncio.to_thread(self._copy.abandon)

    def _result_of(self, error: Exception) -> Result:
        if not isinstance(error, JobEnded | WorkspaceError | Stopped | OSError):
            self._log.note("".join(traceback.format_exception(error)).strip())
        elif str(error):
            self._log.note(str(error))
        match error:
            case JobEnded():
                return error.result
            case WorkspaceError():
                return Result("failed", error.code, retryable=error.retryable)
            case Stopped():
                return STOPPED
        return Result("failed", "worker_error", retryable=True)

    async def _outcome(self, result: Result) -> Outcome:
        texts = (
            Artifact("diff", "text/x-diff", self._diff),
            Artifact("log", "text/plain", await self._log.render(self._redactor)),
            Artifact("checks", "text/plain", await self._check_log.render(self._redactor)),
        )
        agent = self._agent_result
        result = replace(
            result,
            artifacts=(*(text for text in texts if text.content), *agent.artifacts),
            confirmed_stopped=result.confirmed_stopped and agent.confirmed_stopped,
        )
        return Outcome(result, build_report(self._context, self._changes, self._check_results), self._journal)
