"""`doctor`, against deployments that are really broken."""

import asyncio
from datetime import timedelta

import asyncpg
import pytest

from memind_orchestrator.broker import accounts, connection, marks
from memind_orchestrator.doctor.checks import run_checks
from memind_orchestrator.runtime import process
from memind_orchestrator.settings import Tokens
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.routing import SetRouting
from memind_schemas.subjects import INGEST_STREAM, INGEST_SUBJECT, PROJECTION_STREAM
from memind_schemas.workers import CompleteJob, Heartbeat
from tests.deployment.servers import TOKENS, Deployment, altered, cli, free_ports, problems
from tests.support import ACTIVE_ROUTING, OPEN_GATES, active, claim_and_start, eventually, observing, paused

SETTINGS = {"executors": "aider"}


@pytest.fixture(scope="module")
def stack(own_stack):
    return own_stack


def settings_of(stack, *names):
    everything = {name.removeprefix(SETTING_PREFIX).lower(): value for name, value in stack.env.items()}
    return {name: everything[name] for name in names or everything}


async def test_a_healthy_stack_passes_unchanged_and_no_secret_is_printed(stack, db):
    head = "select position from memind_orchestrator.head"
    before = await db.fetchval(head)
    ended = stack.cli("doctor", "--strict")
    assert ended.returncode == 0, ended.stdout
    assert {line.split()[0] for line in ended.stdout.splitlines()} == {"ok"}
    assert not any(value in ended.stdout for name, value in stack.env.items() if "TOKEN" in name)
    assert await db.fetchval(head) == before


@pytest.mark.parametrize("held", ["database_url", "url", "nats_url worker_token", "url nats_url admin_token"])
def test_it_works_with_only_some_credentials(stack, held):
    assert problems(**settings_of(stack, *held.split())) == {}


def test_bad_and_misspelt_settings_are_named(stack):
    settings = settings_of(stack, "url")
    found = problems(**settings, lease_ms="soon", kill_swich=1, service_token="same", admin_token="same")
    assert "LEASE_MS: Input should be a valid integer" in found["settings"]
    assert f"did you mean {SETTING_PREFIX}KILL_SWITCH?" in found["settings"]
    assert "are equal" in found["tokens"]
    assert [cli("doctor", *flags, **settings, kill_swich=1).returncode for flags in ([], ["--strict"])] == [
        0,
        1,
    ]
    assert "must start with http://" in problems(url="localhost:7420")["settings"]


def test_without_a_deployment_it_fails(tmp_path):
    assert "memind-orchestrator up" in problems(data_dir=tmp_path)["deployment"]


def test_servers_that_are_down_are_named_without_their_passwords():
    (port,) = free_ports(1)
    found = problems(
        url=f"http://127.0.0.1:{port}",
        nats_url=f"nats://127.0.0.1:{port}",
        database_url=f"postgresql://memind:hush-hush@127.0.0.1:{port}/memind",
    )
    assert found.keys() == {"api", "broker", "database"}
    assert "hush" not in str(found)


def test_a_wrong_token_and_a_wrong_count_of_replicas_are_found(stack):
    found = problems(**settings_of(stack) | {"worker_token": "not-the-workers-token", "stream_replicas": 3})
    assert "WORKER_TOKEN" in found["api:worker"] and "WORKER_TOKEN" in found["broker:worker"]
    for name in (PROJECTION_STREAM, marks.STREAM):
        assert "1 of the 3 copies" in found[f"stream:{name}"]


async def test_a_database_that_is_unsafe_or_unguarded_is_found(stack, db):
    settings, events = settings_of(stack, "database_url"), "alter table memind_orchestrator.events"
    async with (
        altered(db, "alter role memind set synchronous_commit = off", "alter role memind reset all"),
        altered(db, f"{events} disable trigger only_erasure", f"{events} enable trigger only_erasure"),
    ):
        found = problems(**settings)
    assert "synchronous_commit = off" in found["database:durability"]
    assert f"`{events} enable trigger only_erasure`" in found["database:append-only"]

    rename = "alter trigger {} on memind_orchestrator.head rename to {}".format
    async with altered(db, rename("keep_head", "other"), rename("other", "keep_head")):
        assert "keep_head on memind_orchestrator.head is missing" in str(problems(**settings))


async def test_migrations_that_are_missing_or_newer_are_found(stack, db):
    url, table = stack.setting("database_url"), "memind_orchestrator.migrations"
    async with altered(
        db, f"insert into {table} values ('999.sql')", f"delete from {table} where name = '999.sql'"
    ):
        assert "a newer release" in problems(database_url=url)["database:migrations"]
    empty = url.removesuffix("memind") + "postgres"
    assert "001_log.sql is not applied" in problems(database_url=empty)["database:migrations"]


async def test_a_standby_is_not_taken_for_the_primary(tmp_path):
    url = f"postgresql://memind:secret@127.0.0.1:{free_ports(1)[0]}/postgres"
    async with Deployment(tmp_path) as deployment:
        with pytest.raises(asyncpg.ReadOnlySQLTransactionError):
            await deployment.postgres(url, files={"standby.signal": b""})
        assert "read-only standby" in problems(database_url=url)["database"]


async def test_a_clock_that_is_off_is_found(stack, monkeypatch):
    now = process.now
    monkeypatch.setattr(process, "now", lambda: now() + timedelta(hours=1))
    warnings = {
        each.check: each.detail for each in await run_checks(stack.data_dir) if each.status == "warning"
    }
    assert warnings.keys() == {"api:clock", "database:clock"}
    assert "3600 s behind" in warnings["database:clock"]


async def test_a_broker_that_is_open_or_out_of_date_is_found(tmp_path):
    open_port, stale_port = free_ports(2)
    stale = accounts.render(Tokens(**TOKENS)).replace('"memind.cmd.run.cancel",', "")
    async with Deployment(tmp_path) as deployment:
        await deployment.nats(open_port, "")
        await deployment.nats(stale_port, f"max_payload: 65536\n{deployment.jetstream('one')}{stale}")
        assert "without credentials" in problems(nats_url=f"nats://127.0.0.1:{open_port}")["broker"]
        found = problems(nats_url=f"nats://127.0.0.1:{stale_port}", **TOKENS)
    assert "may not send run.cancel;" in found["broker:service"]
    assert "no engine answers" in found["broker:worker"]
    assert "65536 bytes" in found["broker:max_payload"]
    assert "does not exist" in found[f"stream:{PROJECTION_STREAM}"]


@pytest.mark.parametrize(
    ("config", "fault"),
    [({"storage": "memory"}, "kept in memory"), ({"max_msgs": 1, "discard": "new"}, "is full")],
)
async def test_a_stream_that_would_lose_or_refuse_events_is_found(tmp_path, config, fault):
    (port,) = free_ports(1)
    url, token = f"nats://127.0.0.1:{port}", TOKENS["internal_token"]
    async with Deployment(tmp_path) as deployment:
        await deployment.nats(port, deployment.jetstream("one") + accounts.render(Tokens(**TOKENS)))
        nats = await connection.connect(url, "streams", token)
        deployment.push_async_callback(nats.close)
        await nats.jetstream().add_stream(name=INGEST_STREAM, subjects=[INGEST_SUBJECT], **config)
        await nats.jetstream().publish(INGEST_SUBJECT, b"{}")
        assert fault in problems(nats_url=url, internal_token=token)[f"stream:{INGEST_STREAM}"]


async def test_a_mark_that_is_missing_is_found(tmp_path):
    (port,) = free_ports(1)
    url, token = f"nats://127.0.0.1:{port}", TOKENS["internal_token"]
    async with Deployment(tmp_path) as deployment:
        await deployment.nats(port, deployment.jetstream("one") + accounts.render(Tokens(**TOKENS)))
        nats = await connection.connect(url, "streams", token)
        deployment.push_async_callback(nats.close)
        await nats.jetstream().add_stream(name=marks.STREAM)
        assert "holds no mark" in problems(nats_url=url, internal_token=token)[f"stream:{marks.STREAM}"]


async def test_routing_that_hands_over_to_closed_gates_and_no_worker_is_found(stack, admin):
    settings, version = settings_of(stack, "url", "service_token"), (await admin.get_routing()).version
    await admin.set_routing(SetRouting(expected_version=version, mode="active", execution_enabled=True))
    found = problems(**settings)
    assert "gates set --execution" in found["gates"] and "--add-executor" not in found["gates"]
    assert "no user is allowed" in found["gates"]
    assert "no healthy worker runs aider" in found["workers"]
    stopped = await admin.stop_execution()
    assert "emergency stop" in problems(**settings)["gates"]
    await admin.set_routing(SetRouting(expected_version=stopped.version, mode="off"))


async def test_a_held_workspace_and_a_full_queue_are_found(new_stack):
    stack = new_stack(**OPEN_GATES, max_active_jobs=1, worker_timeout_ms=600_000)
    async with stack.client("admin") as admin, stack.client("worker") as worker:
        await admin.set_routing(ACTIVE_ROUTING)
        await worker.heartbeat(Heartbeat("w1", ("goosed",)))
        lease = await claim_and_start(
            worker, await admin.start_run(active(executor="goosed", workspace="site-a"))
        )
        await worker.complete_job(CompleteJob(*lease, "failed", confirmed_stopped=False))
        await admin.get_job((await admin.start_run(active(executor="goosed"))).job_id)
    found = problems(**settings_of(stack, "url", "service_token"))
    assert "site-a is held" in found["workspaces"]
    assert found["gates"].startswith("warning") and "gates set --max-active-jobs`" in found["gates"]


async def test_frozen_services_are_found(stack, client):
    settings, processes = settings_of(stack, "url", "database_url"), stack.processes()

    async def leases_lapsed():
        found = await asyncio.to_thread(problems, **settings)
        return {"log", "lag:runs"} <= found.keys() and found

    with paused(processes["projector runs"]):
        await client.start_run(observing())
        with paused(processes["engine"]):
            found = await eventually(leases_lapsed, 60)
    assert "`memind-orchestrator projector runs`" in found["probe:projector:runs"]
    assert "`memind-orchestrator engine`" in found["probe:engine"]
    assert "events behind" in found["lag:runs"] and "failed: 0 events" not in found["lag:runs"]
    await eventually(lambda: not problems(**settings), 60)
