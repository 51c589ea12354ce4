"""A report fails within its deadline if PostgreSQL freezes while it is being read."""

import asyncio
import os
import signal
from contextlib import ExitStack

from memind_domain.evidence.checks import Thresholds
from memind_orchestrator.reports import metrics
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import checkpoints
from memind_orchestrator.store.database import DEADLINE_SECONDS, Database
from memind_schemas.metrics import GetShadowMetrics
from tests.support import refused


async def test_a_server_that_freezes_during_a_report_is_unavailable(stack, monkeypatch):
    standing, thaw = checkpoints.read, ExitStack()

    async def on_a_frozen_server(db, model):
        os.kill(backend := db.get_server_pid(), signal.SIGSTOP)
        thaw.callback(os.kill, backend, signal.SIGCONT)
        return await standing(db, model)

    monkeypatch.setattr(checkpoints, "read", on_a_frozen_server)
    async with Database(DatabaseSettings(database_url=stack.setting("database_url")), "test") as database:
        with thaw:
            report = asyncio.create_task(metrics.shadow(GetShadowMetrics(), database, Thresholds()))
            await asyncio.wait([report], timeout=3 * DEADLINE_SECONDS)
            answered = report.done()
        with refused("unavailable"):
            await report
    assert answered
