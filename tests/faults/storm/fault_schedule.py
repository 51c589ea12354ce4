"""Runs one storm: starts the deployment and its traffic, injects rounds of faults, and records the history."""

import asyncio
import time
from itertools import zip_longest
from random import Random

from memind_orchestrator.runtime.process import background
from tests.faults.storm import final_state
from tests.faults.storm.deployment import RECOVERY_TIMEOUT
from tests.faults.storm.history import History
from tests.faults.storm.traffic import Traffic


def make_rounds(seed, *groups):
    """Shuffle the faults into rounds. Each fault is used once, and a round has at most one from each group."""
    random = Random(seed)
    shuffled = [random.sample(list(group.items()), len(group)) for group in groups]
    return [dict(filter(None, faults)) for faults in zip_longest(*shuffled)]


async def run_storm(deployment, rounds, seed, traffic_class=Traffic):
    """Inject each round's faults together, then wait until all traffic flows again. Returns the `History`."""
    history, began = History(), time.monotonic()
    async with deployment:
        await deployment.open()
        async with background(*(final_state.follow(deployment, feed, history) for feed in final_state.FEEDS)):
            async with traffic_class(deployment, history, seed) as traffic, asyncio.TaskGroup() as group:
                await traffic.open()
                calling = group.create_task(traffic.run())
                await traffic.wait_until_flowing()
                for number, faults in enumerate(rounds):
                    print(f"{time.monotonic() - began:4.0f} s  {', and '.join(faults)}")
                    async with asyncio.TaskGroup() as injecting:
                        for name, fault in faults.items():
                            injecting.create_task(fault(traffic, Random(f"{seed} {number} {name}")))
                    await traffic.wait_until_flowing()
                await deployment.ready(deployment.addresses["url"])
                traffic.stop()
                await asyncio.wait_for(calling, RECOVERY_TIMEOUT)
            await final_state.collect(deployment, history)
    print(
        f"{time.monotonic() - began:4.0f} s  {len(history.acks)} acknowledgements, {len(history.log)} events"
    )
    return history
