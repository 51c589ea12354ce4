"""Stopping, lease deadlines and cleaning up, with and without bubblewrap."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.isolation import supervisor_process
from memind_orchestrator.worker.lease_deadline import LeaseDeadline
from ops.harness import children
from tests.integration.worker.worker_fixture import artifact, run_and_apply, until

DAEMON = "(setsid sh -c 'trap \"\" TERM; touch daemon; sleep 100' >/dev/null 2>&1 &); "
DAEMON += "until [ -e daemon ]; do sleep 0.01; done; "
STUBBORN = DAEMON + "trap '' TERM; touch started; sleep 100"
WORKER = """
import asyncio, pathlib, sys
from memind_orchestrator.worker.assignment import Assignment
from memind_orchestrator.worker.config import load_config
from memind_orchestrator.worker.adapter_runner import AdapterRunner
from memind_orchestrator.worker.lease_deadline import LeaseDeadline
from tests.integration.worker.worker_fixture import run_and_apply

async def main():
    async with AdapterRunner(load_config(pathlib.Path(sys.argv[1]))) as runner:
        result = await run_and_apply(runner, Assignment(
            job_id="j", attempt=1, executor="command", workspace="site", instruction="", cancel_grace=60,
            progress=len, stop=asyncio.Event(), lease_deadline=LeaseDeadline(float(sys.argv[2]))))
    print(result.error_code)

asyncio.run(main())
"""
SUPERVISOR_ON_A_LAPTOP = """
import os, runpy, time
real = time.clock_gettime
time.clock_gettime = lambda clock: real(clock) + 3600 * (clock == time.CLOCK_BOOTTIME and os.path.exists({slept!r}))
runpy.run_path({program!r}, run_name="__main__")
"""


async def start_worker(worker_fixture, deadline):
    worker_fixture.shell_config(STUBBORN)
    (worker_fixture.folder / "tmp").mkdir()
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", WORKER, worker_fixture.file, str(deadline)),
        stdout=asyncio.subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(worker_fixture.folder / "tmp")},
        start_new_session=True,
    )
    await worker_fixture.appeared("started")
    return worker


def supervisors():
    return [child for child, words in children().items() if "supervisor_process.py" in " ".join(words)]


async def test_a_daemon_does_not_outlive_a_job_that_succeeds(each_confinement):
    async with AdapterRunner(each_confinement.shell_config(DAEMON)) as runner:
        result = await run_and_apply(runner, each_confinement.assignment())
        assert each_confinement.processes() == []
    assert result.outcome == "succeeded"
    assert supervisors() == []


async def test_a_stopped_program_gets_sigterm_and_time_to_tidy_up(each_confinement):
    script = "trap 'sleep 0.2; echo tidied > last; exit 0' TERM; sleep 100 & touch started; wait"
    job = asyncio.create_task(each_confinement.shell(script, cancel_grace=60))
    await each_confinement.appeared("started")
    each_confinement.stop.set()
    result = await asyncio.wait_for(job, 10)
    assert (result.outcome, result.confirmed_stopped) == ("stopped", True)
    assert "+tidied" in artifact(result, "diff")


async def test_a_program_that_ignores_sigterm_is_killed_after_the_grace(each_confinement):
    job = asyncio.create_task(each_confinement.shell(STUBBORN, cancel_grace=0.4))
    await each_confinement.appeared("started")
    asked = time.monotonic()
    each_confinement.stop.set()
    assert (await job).outcome == "stopped"
    assert 0.4 <= time.monotonic() - asked < 5
    assert each_confinement.processes() == []


async def test_a_stop_that_races_the_launch_does_not_wait_out_the_grace(each_confinement):
    config = each_confinement.configure("command", argv=["sleep", "100"], diff=False)
    async with AdapterRunner(config) as runner:
        for milliseconds in range(12):
            stop = asyncio.Event()
            asyncio.get_running_loop().call_later(milliseconds / 1000, stop.set)
            job = run_and_apply(runner, each_confinement.assignment(stop=stop, cancel_grace=60))
            assert (await asyncio.wait_for(job, 10)).outcome == "stopped"


async def test_nothing_starts_once_stopped_or_past_the_lease_deadline(each_confinement):
    late = await each_confinement.shell("touch started", lease_deadline=LeaseDeadline(time.monotonic()))
    each_confinement.stop.set()
    stopped = await each_confinement.shell("touch started")
    assert (late.error_code, stopped.outcome) == ("fence_expired", "stopped")
    assert list(each_confinement.workspace.iterdir()) == []


async def test_an_extended_lease_deadline_lets_the_job_go_on(each_confinement):
    first = time.monotonic() + 2
    lease_deadline = LeaseDeadline(first)
    job = asyncio.create_task(
        each_confinement.shell(
            "touch started; until [ -e go ]; do sleep 0.01; done", lease_deadline=lease_deadline
        )
    )
    started = await each_confinement.appeared("started")
    lease_deadline.extend(first + 60)
    lease_deadline.extend(first)
    await until(lambda: time.monotonic() > first)
    started.with_name("go").touch()
    assert (await job).outcome == "succeeded"


async def test_the_lease_deadline_cuts_a_grace_short(each_confinement):
    job = asyncio.create_task(
        each_confinement.shell(STUBBORN, cancel_grace=60, lease_deadline=LeaseDeadline(time.monotonic() + 2))
    )
    await each_confinement.appeared("started")
    each_confinement.stop.set()
    assert (await asyncio.wait_for(job, 10)).outcome == "stopped"


async def test_everything_is_dead_by_the_deadline_of_a_frozen_worker(each_confinement):
    deadline = time.monotonic() + 4
    worker = await start_worker(each_confinement, deadline)
    os.killpg(worker.pid, signal.SIGSTOP)
    try:
        running = each_confinement.processes()
        await until(lambda: time.monotonic() >= deadline)
        survivors = [process for process in running if process.is_running()]
    finally:
        os.killpg(worker.pid, signal.SIGCONT)
        said, _ = await worker.communicate()
    assert running
    assert survivors == []
    assert said == b"fence_expired\n"


async def test_the_time_that_the_machine_was_suspended_counts(worker_fixture, monkeypatch):
    slept, program = worker_fixture.folder / "slept", worker_fixture.folder / "laptop.py"
    program.write_text(SUPERVISOR_ON_A_LAPTOP.format(slept=str(slept), program=supervisor_process.__file__))
    monkeypatch.setattr(supervisor_process, "__file__", str(program))
    job = asyncio.create_task(worker_fixture.shell(STUBBORN))
    await worker_fixture.appeared("started")
    slept.touch()
    assert (await asyncio.wait_for(job, 30)).error_code == "fence_expired"


async def test_a_killed_worker_leaves_no_process_and_no_scratch_files(each_confinement):
    worker = await start_worker(each_confinement, time.monotonic() + 100)
    assert each_confinement.processes()
    os.killpg(worker.pid, signal.SIGKILL)
    await worker.communicate()
    await until(
        lambda: not each_confinement.processes() and not any((each_confinement.folder / "tmp").iterdir()), 5
    )


async def test_cancelling_the_call_kills_at_once(each_confinement):
    job = asyncio.create_task(each_confinement.shell(STUBBORN, cancel_grace=60))
    await each_confinement.appeared("started")
    job.cancel()
    with pytest.raises(asyncio.CancelledError):
        await job
    assert each_confinement.processes() == []


async def test_losing_the_supervisor_fails_the_job_and_not_the_next(each_confinement):
    config = each_confinement.shell_config(
        '[ "$MEMIND_JOB_ATTEMPT" = 2 ] || { touch started; exec sleep 100; }'
    )
    async with AdapterRunner(config) as runner:
        job = asyncio.create_task(run_and_apply(runner, each_confinement.assignment()))
        await each_confinement.appeared("started")
        supervisors()[0].kill()
        result = await job
        assert result.error_code == "guard_lost"
        assert result.confirmed_stopped == (each_confinement.confinement == "bubblewrap")
        await until(lambda: not each_confinement.processes())
        assert (await run_and_apply(runner, each_confinement.assignment(attempt=2))).outcome == "succeeded"


async def test_stopping_one_job_leaves_another_running(each_confinement):
    script = 'touch "$MEMIND_JOB_ID"; until [ -e go ]; do sleep 0.01; done'
    async with AdapterRunner(each_confinement.shell_config(script, diff=False)) as runner:
        first = asyncio.create_task(run_and_apply(runner, each_confinement.assignment(job_id="a")))
        second = asyncio.create_task(
            run_and_apply(runner, each_confinement.assignment(job_id="b", stop=asyncio.Event()))
        )
        await each_confinement.appeared("a")
        running = await each_confinement.appeared("b")
        each_confinement.stop.set()
        assert (await first).outcome == "stopped"
        running.with_name("go").touch()
        assert (await second).outcome == "succeeded"


async def test_scratch_files_go_with_the_job(each_confinement):
    result = await each_confinement.shell('mkdir -p ~/a/b; touch ~/a/b/c; chmod 0 ~/a/b ~/a; echo "$HOME"')
    home = Path(artifact(result, "log").strip())
    assert home.name == "home"
    assert not home.parent.exists()
