"""Folds the log into a staging copy of a read model, to replace or to check the live one, which stays in use.

Only tables are written: no command is sent and nothing is published. The publisher's checkpoint is a position
in the log, so it stays valid after the swap.
"""

import asyncio
from collections.abc import Callable

from memind_orchestrator.projector import folding
from memind_orchestrator.runtime.process import log
from memind_orchestrator.runtime.retry import RETRY_SECONDS
from memind_orchestrator.store import checkpoints, staging
from memind_orchestrator.store.database import Database
from memind_projections.projection import Projection, PublishedProjection
from memind_schemas.base import Record
from memind_schemas.errors import Refusal

OnFolded = Callable[[folding.FoldResult], object]

_TRANSACTION_SECONDS = 3600
_SWAP_PAUSE_SECONDS = 2
_MAX_COMPARISONS = 40


class ProjectionStatus(Record):
    name: str
    version: int
    position: int | None
    """None until this version of the read model exists."""
    behind: int
    running: bool
    rebuilt_to: int | None
    """How far a rebuild has got, if one is under way or was stopped."""


class ReadModelCheck(Record):
    name: str
    position: int
    differences: list[staging.Difference]
    conclusive: bool
    """False if the differences may be due to erased events, which the live read model still counts."""


def copy_of(live: Projection, purpose: str = "rebuild") -> Projection:
    """The same projection, with its tables in a staging schema."""
    return type(live)(f"memind_{purpose}_{live.name}")


async def status(database: Database, live: Projection) -> ProjectionStatus:
    async with database.connection() as db:
        folded, head = await checkpoints.read(db, live)
        running, rebuilt_to = (
            await checkpoints.is_leased(db, live.name),
            await staging.position(db, copy_of(live)),
        )
    return ProjectionStatus(live.name, live.version, folded, head - (folded or 0), running, rebuilt_to)


async def prepare(database: Database, live: Projection) -> None:
    """Make sure that this version of the read model exists.

    A missing read model is created empty. One of another version stays in use until its rebuild is complete.
    """
    async with database.transaction() as db:
        version = await checkpoints.version(db, live.name)
        if version is None or (version == live.version and await staging.lacks_tables(db, live)):
            await staging.recreate(db, live)
    if version not in (None, live.version):
        log.info("projection_rebuilding", version=live.version, replacing=version)
        await rebuild(database, live)


async def rebuild(database: Database, live: Projection, on_folded: OnFolded = lambda result: None) -> int:
    """Build a copy, swap it in, and return its position. An interrupted rebuild resumes where it stopped."""
    copy = copy_of(live)
    async with database.transaction() as db:
        if await staging.position(db, copy) is None:
            await staging.begin(db, copy)
    while True:
        await _catch_up(database, copy, None, on_folded)
        try:
            return await _swap(database, copy, live)
        except staging.SwapBlocked as busy:
            log.warning("swap_delayed", cause=str(busy))
            await asyncio.sleep(_SWAP_PAUSE_SECONDS)


async def check(database: Database, live: Projection, on_folded: OnFolded) -> ReadModelCheck:
    """Build a temporary copy, and compare the live read model with it."""
    copy = copy_of(live, "check")
    try:
        async with database.transaction() as db:
            await staging.begin(db, copy)
        for _ in range(_MAX_COMPARISONS):
            async with database.connection() as db:
                through, _ = await folding.read_positions(db, live)
            await _catch_up(database, copy, through, on_folded)
            if result := await _compare(database, copy, live):
                return result
            await asyncio.sleep(RETRY_SECONDS)
        raise Refusal("projection_lagging", f"the {live.name} projector is behind a deletion; is it running?")
    finally:
        async with database.transaction() as db:
            await staging.discard(db, copy)


async def _catch_up(database: Database, copy: Projection, through: int | None, on_folded: OnFolded) -> None:
    """Fold until less than one span is left. Under load, the head itself would never be reached."""
    while True:
        result = await folding.fold_next(database, copy, through)
        on_folded(result)
        if result.head - result.position < folding.SPAN:
            return


async def _swap(database: Database, copy: Projection, live: Projection) -> int:
    """Fold the copy up to the head before swapping, so that the read model's position never goes back."""
    async with database.transaction(_TRANSACTION_SECONDS, repeatable_read=True) as db:
        await staging.lock_checkpoints(db, copy, live)
        start, end = await folding.read_positions(db, copy)
        await folding.fold_between(db, copy, start, end)
        await staging.swap(db, copy, live, end)
    return end


async def _compare(database: Database, copy: Projection, live: Projection) -> ReadModelCheck | None:
    """Returns None if the live read model has not yet applied an erasure that is in the log."""
    async with database.transaction(_TRANSACTION_SECONDS, durable=False, repeatable_read=True) as db:
        await staging.lock_against_swap(db, live)
        (start, _), (end, _) = await folding.read_positions(db, copy), await folding.read_positions(db, live)
        if await staging.erased_after(db, live, end):
            return None
        await folding.fold_between(db, copy, start, end)
        await copy.copy_equivalent_values(db, live)
        differences = await staging.differences(db, copy, live)
        counts_erased_events = (
            differences
            and not isinstance(live, PublishedProjection)
            and await staging.erased_after(db, live, 0)
        )
    return ReadModelCheck(live.name, end, differences, not counts_erased_events)
