"""Faults that kill or freeze a worker at a chosen step of commit and apply, while a person edits the workspace."""

import asyncio
from contextlib import nullcontext
from typing import NamedTuple

from tests.faults.storm.deployment import RECOVERY_TIMEOUT, WORKERS
from tests.faults.storm.processes import frozen, killed
from tests.faults.storm.sites import FIRST_DRAFT, INDEX, NOTES, Site
from tests.support import eventually, new_id

# Each names a function that `injected/breakpoints.py` wraps.
UNCOMMITTED = (
    "before check_conflicts",
    "after stage_file",
    "before sync_staged",
    "before write_journal",
    "after write_journal",
    "before commit_job",
)
_UNDER_THE_JOURNALS_LOCK = (
    "before add_path",
    "after rename_no_replace",
    "before remove_file",
    "after remove_file",
    "before replace_file",
    "before exchange",
    "after exchange",
    "before remove_folder",
    "before change_mode",
    "before sync_folders",
    "before write_result",
    "after write_result",
    "before save_aside",
    "after save_aside",
)
COMMITTED = ("after commit_job", "before apply", *_UNDER_THE_JOURNALS_LOCK, "before report_applied")
REPORTED = (
    "after report_applied",
    "before remove_journal_file",
    "after remove_journal_file",
    "before remove_journal_folder",
)
STEPS = (*UNCOMMITTED, *COMMITTED, *REPORTED)

ROOM_FOR_ALL = {
    "concurrency": 100,
    "max_active_jobs": 100,
    "max_jobs_per_minute": 1000,
    "worker_timeout_ms": 9000,  # so that an idle worker hears of an unapplied journal sooner
}
"""The deployment's options for `interrupt_all`."""

_DISABLE = {"kill": killed, "freeze": frozen, "spare": lambda *_: nullcontext()}
_LAUNCHES_AT_ONCE = 4


class Case(NamedTuple):
    step: str
    same_files: bool = False
    """Whether the person also edits files that the task changes."""
    max_attempts: int = 1


class PausedTask(NamedTuple):
    """A task whose attempt waits at its case's step."""

    case: Case
    site: Site
    finishing: asyncio.Task
    breakpoint: "Breakpoint"
    worker: str
    job_id: str


class Breakpoint:
    def __init__(self, deployment, site, step):
        self._file = deployment.breakpoints / site.name / step
        self._reached = self._file.with_suffix(".reached")
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self._file.touch()

    async def wait(self, site, finishing):
        """The worker and the job that reached it, or None if the task ended in some other way."""

        def is_missed():
            if not finishing.done():
                return False
            may_follow = site.task.answer in ("succeeded", "apply_incomplete") and self._file.name in REPORTED
            return not (may_follow and site.has_journal)

        await eventually(lambda: self._reached.exists() or is_missed(), RECOVERY_TIMEOUT)
        return self._reached.read_text().split() if self._reached.exists() else None

    def clear(self):
        self._file.unlink(missing_ok=True)
        self._reached.unlink(missing_ok=True)


async def interrupt_any(traffic, random):
    """Kill or freeze a worker at a step after the commit."""
    await interrupt_one(random.choice(["kill", "freeze"]), random.choice(COMMITTED), traffic, random)


async def interrupt_one(verb, step, traffic, random):
    """Interrupt one task, on whichever worker takes it."""
    case = Case(step, random.random() < 0.5, random.choice([1, 3]))
    async with asyncio.TaskGroup() as group:
        await _interrupt(verb, [await _pause(case, traffic, group)], traffic, group)


async def interrupt_all(verb, cases, traffic, random):
    """Pause a task for each case on one worker, so that a single signal interrupts them all."""
    launches = asyncio.Semaphore(_LAUNCHES_AT_ONCE)

    async def pause(case):
        async with launches:
            return await _pause(case, traffic, group)

    async with asyncio.TaskGroup() as group:
        async with killed(traffic.deployment, *([] if verb == "spare" else WORKERS[1:])):
            paused = await asyncio.gather(*map(pause, cases))
        await _interrupt(verb, paused, traffic, group)


async def _pause(case, traffic, group):
    """Hand off tasks, each on a new site, until one reaches the step. A gate or another fault may come first."""
    deployment = traffic.deployment
    try:
        async with asyncio.timeout(2 * RECOVERY_TIMEOUT):
            while True:
                site = Site(traffic, new_id())
                stop = Breakpoint(deployment, site, case.step)
                traffic.callback(stop.clear)
                finishing = group.create_task(site.hand_off(new_id(), max_attempts=case.max_attempts))
                if case.step.endswith("save_aside"):  # which runs only after a conflict
                    earlier = Breakpoint(deployment, site, "before apply")
                    if await earlier.wait(site, finishing):
                        site.edit(INDEX)
                    earlier.clear()
                if reached := await stop.wait(site, finishing):
                    return PausedTask(case, site, finishing, stop, *reached)
                stop.clear()
                await asyncio.sleep(0.2)
    except TimeoutError:
        raise AssertionError(f"no attempt reached the step `{case.step}`") from None


async def _interrupt(verb, paused, traffic, group):
    """The worker stays killed or frozen for as long as the tasks can go on without it."""
    deployment = traffic.deployment
    async with _DISABLE[verb](deployment, *{task.worker for task in paused}):
        for task in paused:
            _edit(task.site, task.case)
            task.breakpoint.clear()
            traffic.history.interrupted[verb, task.case] = task.site.task
            if task.case.step in COMMITTED:
                group.create_task(task.site.look_as_native())
        for task in paused:
            if verb == "freeze" and task.case.step in _UNDER_THE_JOURNALS_LOCK:
                await _until_another_worker_tries(deployment, task)
            else:
                await asyncio.wait_for(task.finishing, RECOVERY_TIMEOUT)
    await asyncio.wait_for(asyncio.gather(*(task.finishing for task in paused)), RECOVERY_TIMEOUT)


def _edit(site, case):
    site.edit(NOTES)
    if case.same_files:
        site.edit(INDEX)
        if case.step not in UNCOMMITTED:  # otherwise a retry would see the edit, and rightly delete the file
            site.edit(FIRST_DRAFT)


async def _until_another_worker_tries(deployment, task):
    def tries():
        lines = (
            line for name in WORKERS if name != task.worker for line in deployment.log(name).splitlines()
        )
        return any("journal_recovering" in line and task.job_id in line for line in lines)

    await eventually(tries, RECOVERY_TIMEOUT)
