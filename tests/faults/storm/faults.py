"""The faults that a storm injects. Each returns when the fault is over, and leaves recovery to the product."""

import asyncio
from functools import partial

from memind_schemas.subjects import INGEST_STREAM, PROJECTION_STREAM
from tests.deployment.test_cluster import leader_with_two_followers
from tests.faults.storm import commit_steps, plans
from tests.faults.storm.deployment import ENGINES, RECOVERY_TIMEOUT, WORKERS
from tests.faults.storm.processes import frozen, killed
from tests.support import eventually, new_id

# The first attempt keeps writing, so only the lease deadline stops it from overlapping the second.
_LONG_RUNNING_AGENT = """
launch=$(date +%s%N)
for line in $(seq $((MEMIND_JOB_ATTEMPT == 1 ? 6000 : 10))); do echo {task} $launch >> writes; sleep 0.1; done
"""


async def kill(choose, traffic, random):
    async with killed(traffic.deployment, choose(traffic.deployment, random)):
        await asyncio.sleep(random.uniform(0.1, 2))


async def freeze(choose, traffic, random):
    """Freeze a process for longer than the engine's lease, and about as long as a job's lease."""
    async with frozen(traffic.deployment, choose(traffic.deployment, random)):
        await asyncio.sleep(random.uniform(4, 6))


def one_of(prefix):
    return lambda deployment, random: random.choice(
        [name for name in deployment.children if name.startswith(prefix)]
    )


def leader_among(*names):
    """Choose the process that most recently logged that it leads."""

    def last_takeover_time(deployment, name):
        lines = [line for line in deployment.log(name).splitlines() if '_leading"' in line]
        return lines[-1].partition('"time": ')[2] if lines else ""

    return lambda deployment, random: max(names, key=partial(last_takeover_time, deployment))


async def cut_commit(side, marker, traffic, random):
    """Cut the first database write that contains `marker`. `side` says if the request or its answer is lost."""
    database_proxy, cuts = traffic.deployment.database_proxy, []
    setattr(database_proxy, side, lambda sent: not cuts and marker in sent and not cuts.append(marker))
    await eventually(lambda: cuts, RECOVERY_TIMEOUT)


async def lose_worker_during_agent(disable, traffic, random):
    """Kill or freeze a worker while its agent writes, until the other worker has finished the job."""
    deployment, writes = traffic.deployment, traffic.deployment.writes("staged")

    async def attempt():
        run_id = f"staged-{new_id()}"
        script = _LONG_RUNNING_AGENT.format(task=run_id)
        finishing = asyncio.create_task(
            traffic.hand_off(run_id, script, "staged", workspace="staged", max_attempts=3)
        )
        await eventually(lambda: finishing.done() or run_id in writes.read_text(), RECOVERY_TIMEOUT)
        if finishing.done():
            return False  # declined
        (job,) = (await traffic.admin.list_jobs(run_id=run_id)).jobs
        if job.worker_id is None:
            return await finishing  # another fault was quicker
        async with disable(deployment, job.worker_id):
            return await finishing

    await _retry_until_injected(attempt)


async def kill_worker_during_call(traffic, random):
    """Kill a worker in the middle of a call that is not safe to repeat, and that never ends by itself."""
    deployment, writes = traffic.deployment, traffic.deployment.writes("staged")

    async def attempt():
        plan_id, injected = f"staged-{new_id()}", False
        async with asyncio.TaskGroup() as group:
            finishing = group.create_task(plans.run_to_success(traffic, plan_id, "staged", 9000))
            await eventually(lambda: finishing.done() or plan_id in writes.read_text(), RECOVERY_TIMEOUT)
            for name in WORKERS:
                if str(writes) in [file.path for file in (await deployment.process(name)).open_files()]:
                    async with killed(deployment, name):
                        injected = True
        return injected

    await _retry_until_injected(attempt)


async def _retry_until_injected(attempt):
    async with asyncio.timeout(2 * RECOVERY_TIMEOUT):
        while not await attempt():  # noqa: ASYNC110
            await asyncio.sleep(0.1)


async def lose_a_node(disable, stream, traffic, random):
    """Kill or freeze the NATS node that leads `stream`, until all traffic has flowed without it."""
    deployment = traffic.deployment
    leader = await leader_with_two_followers(deployment.addresses["nats_url"], stream)
    async with disable(deployment, deployment.nodes[leader].name):
        for _ in range(2):  # the first may count answers that were already on their way
            await traffic.wait_until_flowing()


async def rebuild(traffic, random):
    """Rebuild a read model. Another fault may interrupt the rebuild, which must do no damage."""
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
    "kill a worker during an agent's job": partial(lose_worker_during_agent, killed),
    "freeze a worker during an agent's job": partial(lose_worker_during_agent, frozen),
    "kill a worker during a tool call": kill_worker_during_call,
    "lose a worker during commit and apply": commit_steps.interrupt_any,
    "rebuild a read model": rebuild,
}
"""A round may have only one of these, since they share the database proxy, the workers and the `staged` workspace."""

COMMIT_FAULTS = {
    f"{verb} a worker {step}": partial(commit_steps.interrupt_one, verb, step)
    for verb in ("kill", "freeze")
    for step in commit_steps.STEPS
}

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
