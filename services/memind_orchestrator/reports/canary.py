"""Reads the canary's verdict, or the evidence behind it, from the `shadow` read model."""

from memind_domain.log import chain
from memind_domain.rollout import evidence
from memind_orchestrator.runtime.process import now
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import Database
from memind_projections.projection import Connection
from memind_projections.shadow import ShadowProjection
from memind_schemas.canary import CanaryCheckpointed, CanaryVerdict
from memind_schemas.errors import Refusal
from memind_schemas.rollout import StepEvidence

_MODEL = ShadowProjection()


async def verdict(database: Database, executor: str | None = None) -> CanaryVerdict:
    revision = chain.epoch_ms(now())
    async with database.transaction(repeatable_read=True) as db:
        return await _MODEL.canary.verdict(db, await _position(db), revision, executor)


async def step_evidence(database: Database) -> StepEvidence:
    async with database.transaction(repeatable_read=True) as db:
        position = await _position(db)
        return evidence.step_evidence(await _MODEL.canary.read(db), position)


async def checkpoint(database: Database) -> CanaryCheckpointed:
    async with database.transaction(repeatable_read=True) as db:
        return CanaryCheckpointed(await _position(db), await _MODEL.canary.rows(db))


async def _position(db: Connection) -> int:
    if (position := (await checkpoints.read(db, _MODEL)).folded) is None:
        raise Refusal(
            "projection_lagging", "the shadow read model is not built yet; is its projector running?"
        )
    return position
