"""What is done to a site. A fault returns when it is over, and leaves the recovery to the product."""

import asyncio
from contextlib import asynccontextmanager, suppress
from functools import partial

import psutil

from memind_schemas.subjects import INGEST_STREAM, PROJECTION_STREAM
from tests.deployment.test_cluster import leader_with_two_followers
from tests.faults.storm import plans
from tests.faults.storm.deployment import ENGINES, RECOVERY_TIMEOUT, WORKERS
from tests.support import eventually, new_id

# Its first attempt never ends by itself, so only the fence keeps it from writing beside the second.
_LONG_RUNNING_AGENT = """
launch=$(date +%s%N)
for line in $(seq $((MEMIND_JOB_ATTEMPT == 1 ? 6000 : 10))); do echo {task} $launch >> writes; sleep 0.1; done
"""


@asynccontextmanager
async def killed(deployment, *names):
    """They are started again when the block ends."""
    for name in names:
        await deployment.process(name)
    for name in names:
        with suppress(psutil.NoSuchProcess):
            process = await deployment.process(name)
            deployment.children[name].wanted.clear()
            process.kill()
    try:
        yield
    finally:
        for name in names:
            deployment.children[name].wanted.set()


@asynccontextmanager
async def frozen(deployment, *names):
    """PostgreSQL's backends are frozen with it. A worker's guards and agents are not."""
    processes = []
    for name in names:
        with suppress(psutil.NoSuchProcess):
            process = await deployment.process(name)
            processes += [process, *(process.children() if name == "postgres" else ())]
    _signal(processes, psutil.Process.suspend)
    try:
        yield
    finally:
        _signal(processes, psutil.Process.resume)


def _signal(processes, send):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            send(process)


async def kill(choose, traffic, random):
    async with killed(traffic.deployment, choose(traffic.deployment, random)):
        await asyncio.sleep(random.uniform(0.1, 2))


async def freeze(choose, traffic, random):
    """For longer than an engine's lease, and about as long as a job's."""
    async with frozen(traffic.deployment, choose(traffic.deployment, random)):
        await asyncio.sleep(random.uniform(4, 6))


def one_of(prefix):
    return lambda deployment, random: random.choice(
        [name for name in deployment.children if name.startswith(prefix)]
    )


def leader_among(*names):
    """The last to have said that it leads. Log lines sort by their time."""

    def took_over(deployment, name):
        lines = [line for line in deployment.log(name).splitlines() if '_leading"' in line]
        return lines[-1].partition('"time": ')[2] if lines else ""

    return lambda deployment, random: max(names, key=partial(took_over, deployment))


async def cut_commit(side, sign, traffic, random):
    """Hang up on a write that has `sign` in it, before PostgreSQL has it or before its answer is back."""
    database_proxy, cuts = traffic.deployment.database_proxy, []
    setattr(database_proxy, side, lambda sent: not cuts and sign in sent and not cuts.append(sign))
    await eventually(lambda: cuts, RECOVERY_TIMEOUT)


async def lose_worker_during_agent(disable, traffic, random):
    """Harm a worker whose agent is writing, until the other worker has seen the job through."""
    deployment, writes = traffic.deployment, traffic.deployment.writes("staged")

    async def attempt():
        run_id = f"staged-{new_id()}"
        script = _LONG_RUNNING_AGENT.format(task=run_id)
        ending = asyncio.create_task(
            traffic.hand_off(run_id, script, "staged", workspace="staged", max_attempts=3)
        )
        await eventually(lambda: ending.done() or run_id in writes.read_text(), RECOVERY_TIMEOUT)
        if ending.done():
            return False  # declined
        (job,) = (await traffic.admin.list_jobs(run_id=run_id)).jobs
        if job.worker_id is None:
            return await ending  # another fault was quicker
        async with disable(deployment, job.worker_id):
            return await ending

    await _retry_until_injected(attempt)


async def kill_worker_during_call(traffic, random):
    """Kill a worker in the middle of a call that is not safe to repeat, and that never ends by itself."""
    deployment, writes = traffic.deployment, traffic.deployment.writes("staged")

    async def attempt():
        plan_id, struck = f"staged-{new_id()}", False
        async with asyncio.TaskGroup() as beside:
            ending = beside.create_task(plans.run_to_success(traffic, plan_id, "staged", 9000))
            await eventually(lambda: ending.done() or plan_id in writes.read_text(), RECOVERY_TIMEOUT)
            for name in WORKERS:
                if str(writes) in [file.path for file in (await deployment.process(name)).open_files()]:
                    async with killed(deployment, name):
                        struck = True
        return struck

    await _retry_until_injected(attempt)


async def _retry_until_injected(attempt):
    async with asyncio.timeout(2 * RECOVERY_TIMEOUT):
        while not await attempt():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def lose_a_node(disable, stream, traffic, random):
    """The one that leads a stream. It stays away until all traffic has flowed without it."""
    deployment = traffic.deployment
    leader = await leader_with_two_followers(deployment.addresses["nats_url"], stream)
    async with disable(deployment, deployment.nodes[leader].name):
        for _ in range(2):  # the first may count answers that were already on their way
            await traffic.wait_until_flowing()


async def rebuild(traffic, random):
    """Another fault may cut it short. Either way it must harm nothing."""
    await traffic.deployment.cli("projections", "rebuild", random.choice(["runs", "jobs", "shadow"]))


async def outage(disable, names, seconds, traffic, random):
    async with disable(traffic.deployment, *names(traffic.deployment)):
        await asyncio.sleep(seconds)


_VICTIMS = {
    "the leading engine": leader_among(*ENGINES),
    "the leading runs projector": leader_among("projector-runs", "projector-runs-2"),
    "a projector": one_of("projector"),
    "the api": one_of("api"),
    "a broker": one_of("nats"),
    "PostgreSQL": one_of("postgres"),
}

KILLS = {f"kill {name}": partial(kill, choose) for name, choose in _VICTIMS.items()}
FREEZES = {f"freeze {name}": partial(freeze, choose) for name, choose in _VICTIMS.items()}
WORK_FAULTS = {
    "lose an engine's commit": partial(cut_commit, "loses_request", b"workflow_run_validated"),
    "lose the answer to a run's commit": partial(cut_commit, "loses_answer_to", b"workflow_run_admitted"),
    "lose the answer to a claim's commit": partial(cut_commit, "loses_answer_to", b"executor_job_leased"),
    "lose the answer to an event's commit": partial(cut_commit, "loses_answer_to", b"portal_event_recorded"),
    "lose the answer to a projector's commit": partial(cut_commit, "loses_answer_to", b"commit\0"),
    "kill a worker under its agent": partial(lose_worker_during_agent, killed),
    "freeze a worker under its agent": partial(lose_worker_during_agent, frozen),
    "kill a worker under a call": kill_worker_during_call,
    "rebuild a read model": rebuild,
}
"""One at a time: they share the wire and the staged workspace."""

CLUSTER_FAULTS = {
    f"{verb} the node that leads {stream}": partial(lose_a_node, disable, stream)
    for verb, disable in (("kill", killed), ("freeze", frozen))
    for stream in (INGEST_STREAM, PROJECTION_STREAM)
}

LONG_OUTAGES = {
    f"{verb} PostgreSQL and NATS for five minutes": partial(
        outage, disable, lambda deployment: ["postgres", *deployment.brokers], 300
    )
    for verb, disable in (("kill", killed), ("freeze", frozen))
}
