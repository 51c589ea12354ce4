"""The services, the doctor and backups work through a real PgBouncer, in both of its usual modes."""

import pytest

from tests.deployment.servers import cli, problems
from tests.pooling import pgbouncer
from tests.support import observing


@pytest.mark.parametrize("mode", ["session", "transaction"])
async def test_a_whole_stack_works_through_it(new_stack, tmp_path, mode):
    stack = new_stack(pooler=mode)
    async with stack.client() as client:
        run = await client.start_run(observing())
        assert (await client.get_run(run.run_id)).status == "succeeded"
        assert problems(**stack.pooled) == {}
        assert cli("projections", "rebuild", "runs", **stack.pooled).returncode == 0
        assert cli("backup", tmp_path / "dump", **stack.pooled).returncode == 0
        assert (await client.get_run(run.run_id)).status == "succeeded"


def test_the_doctor_finds_a_statement_cache_behind_transaction_mode(stack):
    with pgbouncer(stack.setting("database_url"), "transaction") as url:
        assert "STATEMENT_CACHE_SIZE=0" in problems(database_url=url)["database"]
