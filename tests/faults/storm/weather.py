"""One storm from start to end: a site, its traffic, rounds of faults, and the history that they leave."""

import asyncio
import time
from itertools import zip_longest
from random import Random

from memind_orchestrator.process import background
from tests.faults.storm import aftermath
from tests.faults.storm.history import History
from tests.faults.storm.site import PATIENCE
from tests.faults.storm.traffic import Traffic


def deal(seed, *decks):
    """Rounds that use every fault once, with one from each deck in a round for as long as they last."""
    random = Random(seed)
    shuffled = [random.sample(list(deck.items()), len(deck)) for deck in decks]
    return [dict(filter(None, hand)) for hand in zip_longest(*shuffled)]


async def weather(site, rounds, seed):
    """The faults of a round strike together, and all traffic must flow again before the next."""
    history, began = History(), time.monotonic()
    async with site:
        await site.open()
        async with background(*(aftermath.follow(site, feed, history) for feed in aftermath.FEEDS)):
            async with Traffic(site, history, seed) as traffic, asyncio.TaskGroup() as group:
                await traffic.open()
                calling = group.create_task(traffic.run())
                await traffic.flows()
                for number, faults in enumerate(rounds):
                    print(f"{time.monotonic() - began:4.0f} s  {', and '.join(faults)}")
                    async with asyncio.TaskGroup() as striking:
                        for name, fault in faults.items():
                            striking.create_task(fault(traffic, Random(f"{seed} {number} {name}")))
                    await traffic.flows()
                await site.ready(site.addresses["url"])
                traffic.stop()
                await asyncio.wait_for(calling, PATIENCE)
            await aftermath.gather(site, history)
    print(
        f"{time.monotonic() - began:4.0f} s  {len(history.acks)} acknowledgements, {len(history.log)} events"
    )
    return history
