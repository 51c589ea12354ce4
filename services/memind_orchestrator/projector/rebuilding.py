"""Folds the log afresh beside a read model that stays in use, to replace it or to check it.

Only tables are written. No command is sent, and nothing is published: the publisher's mark is a position
in the log, which means the same after the swap.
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

_LONG_SECONDS = 3600
_SWAP_PAUSE_SECONDS = 2
_ATTEMPTS = 40


class ProjectionStatus(Record):
    name: str
    version: int
    position: int | None
    """None until this version of the read model exists."""
    behind: int
    running: bool
    rebuilt_to: int | None
    """How far a rebuild has got, if one is under way or was stopped."""


class CheckResult(Record):
    name: str
    position: int
    differences: list[staging.Difference]
    conclusive: bool
    """Not if it differs, but counts events that retention has since erased, which no fresh fold can."""


def copy_of(live: Projection, purpose: str = "rebuild") -> Projection:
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
    """Another version's read model stays in use until this one's is whole. A missing one is begun in place."""
    async with database.transaction() as db:
        version = await checkpoints.version(db, live.name)
        if version is None or (version == live.version and await staging.lacks_tables(db, live)):
            await staging.recreate(db, live)
    if version not in (None, live.version):
        log.info("projection_rebuilding", version=live.version, replacing=version)
        await rebuild(database, live)


async def rebuild(database: Database, live: Projection, on_progress: OnFolded = lambda progress: None) -> int:
    """Returns the position at the swap. One that was killed is taken up where it stopped."""
    copy = copy_of(live)
    async with database.transaction() as db:
        if await staging.position(db, copy) is None:
            await staging.begin(db, copy)
    while True:
        await _fold(database, copy, None, on_progress)
        try:
            return await _swap(database, copy, live)
        except staging.SwapBlocked as busy:
            log.warning("swap_delayed", cause=str(busy))
            await asyncio.sleep(_SWAP_PAUSE_SECONDS)


async def check(database: Database, live: Projection, on_progress: OnFolded) -> CheckResult:
    copy = copy_of(live, "check")
    try:
        async with database.transaction() as db:
            await staging.begin(db, copy)
        for _ in range(_ATTEMPTS):
            async with database.connection() as db:
                through, _ = await folding.read_positions(db, live)
            await _fold(database, copy, through, on_progress)
            if checked := await _compare(database, copy, live):
                return checked
            await asyncio.sleep(RETRY_SECONDS)
        raise Refusal("projection_lagging", f"the {live.name} projector is behind a deletion; is it running?")
    finally:
        async with database.transaction() as db:
            await staging.discard(db, copy)


async def _fold(database: Database, copy: Projection, through: int | None, on_progress: OnFolded) -> None:
    """Until one step is all that is left: under load, the very end of the log is never reached."""
    while True:
        progress = await folding.fold_next(database, copy, through)
        on_progress(progress)
        if progress.head - progress.position < folding.SPAN:
            return


async def _swap(database: Database, copy: Projection, live: Projection) -> int:
    """The copy first draws level, so that no read that was promised a position gets an older one."""
    async with database.transaction(_LONG_SECONDS, repeatable_read=True) as db:
        await staging.lock_checkpoints(db, copy, live)
        start, end = await folding.read_positions(db, copy)
        await folding.fold_between(db, copy, start, end)
        await staging.swap(db, copy, live, end)
    return end


async def _compare(database: Database, copy: Projection, live: Projection) -> CheckResult | None:
    """None if the log has lost events that the read model has yet to forget."""
    async with database.transaction(_LONG_SECONDS, durable=False, repeatable_read=True) as db:
        await staging.lock_against_swap(db, live)
        (start, _), (end, _) = await folding.read_positions(db, copy), await folding.read_positions(db, live)
        if await staging.erased_after(db, live, end):
            return None
        await folding.fold_between(db, copy, start, end)
        differences = await staging.differences(db, copy, live)
        remembers = (
            differences
            and not isinstance(live, PublishedProjection)
            and await staging.erased_after(db, live, 0)
        )
    return CheckResult(live.name, end, differences, not remembers)
