"""Watches the readiness verdict, and has the engine record each change of it in the log."""

import asyncio
from collections.abc import Callable

from memind_orchestrator.broker import internal
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.reports import readiness
from memind_orchestrator.runtime.process import log
from memind_orchestrator.settings import ApiSettings
from memind_orchestrator.store.database import Database
from memind_schemas.codec import decode_reply, encode
from memind_schemas.commands import RECORD_READINESS
from memind_schemas.errors import Refusal
from memind_schemas.roles import Caller
from memind_schemas.webhooks import RecordReadiness

INTERVAL_SECONDS = 5.0

_SUBJECT = internal.intake_subject(Caller("admin", "system").subject_token, RECORD_READINESS.name)


async def record_changes(
    settings: ApiSettings, database: Database, broker: ReconnectingConnection, is_wanted: Callable[[], bool]
) -> None:
    """Record a verdict once two evaluations in a row give it, so that a service's restart sends no message."""
    previous: bool | None = None
    recorded: bool | None = None
    while True:
        if is_wanted():
            verdict = await readiness.evaluate(database, broker, settings.thresholds(), "strong")
            if verdict.ready == previous and verdict.ready != recorded:
                failed_checks = tuple(check.id for check in verdict.checks if not check.passed)
                recorded = verdict.ready if await _record(broker, failed_checks) else None
            previous = verdict.ready
        else:
            previous = recorded = None
        await asyncio.sleep(INTERVAL_SECONDS)


async def _record(broker: ReconnectingConnection, failed_checks: tuple[str, ...]) -> bool:
    """Returns whether the engine confirmed it. If not, the next evaluation sends a newer verdict."""
    try:
        reply = await broker.send_request(_SUBJECT, encode(RecordReadiness(failed_checks)), INTERVAL_SECONDS)
        decode_reply(reply, RECORD_READINESS.reply)
    except Refusal as refusal:
        log.warning("readiness_not_recorded", cause=refusal.message)
        return False
    return True
