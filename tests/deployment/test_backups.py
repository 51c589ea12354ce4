"""Loading a backup is all or nothing, and says which step failed."""

import io
from pathlib import Path

import asyncpg
import pytest

from memind_orchestrator.local import backups
from memind_schemas.errors import SetupError
from tests.deployment.servers import Deployment, free_ports

BACKUP = Path(__file__).parents[1] / "upgrade/0.1.0/backup.dump"


async def test_a_backup_loads_whole_or_not_at_all_and_can_be_taken_again(tmp_path):
    url = f"postgresql://memind:secret@127.0.0.1:{free_ports(1)[0]}/memind?connect_timeout=5"
    content, events = BACKUP.read_bytes(), "select count(*) from memind_orchestrator.events"
    async with Deployment(tmp_path) as deployment:
        await deployment.postgres(plain := url.partition("?")[0])
        db = await asyncpg.connect(plain)
        deployment.push_async_callback(db.close)

        with pytest.raises(SetupError, match="pg_restore: error"):
            backups.load(url, io.BytesIO(content[:-500]))
        assert await db.fetchval("select to_regnamespace('memind_orchestrator')") is None

        backups.load(url, io.BytesIO(content))
        count, again = await db.fetchval(events), b"".join(backups.dump(url))
        with pytest.raises(SetupError, match='schema "memind_orchestrator" already exists'):
            backups.load(url, io.BytesIO(again))

        await db.execute("drop schema memind_orchestrator cascade")
        backups.load(url, io.BytesIO(again))
        assert await db.fetchval(events) == count > 0
