"""Every connection works against servers that require TLS and a client certificate."""

import asyncio
import os
import subprocess
from types import SimpleNamespace
from unittest import mock

import asyncpg
import pytest
import pytest_asyncio
import trustme

from memind_orchestrator.broker import accounts, connection
from memind_orchestrator.client import Client
from memind_orchestrator.portal import PortalKit, Task
from memind_orchestrator.settings import DatabaseSettings, Tokens
from memind_orchestrator.store.database import Database
from memind_schemas import feeds
from memind_schemas.errors import SetupError
from memind_schemas.routing import SetRouting
from ops.harness import clean_environment
from tests.deployment.servers import TOKENS, Deployment, cli, free_ports
from tests.portals import SECRET
from tests.support import eventually, new_id, observing, refused, take

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    authority = trustme.CA()
    server, client = authority.issue_cert("127.0.0.1"), authority.issue_cert("memind", common_name="memind")
    pems = {
        "ca": authority.cert_pem,
        "other_ca": trustme.CA().cert_pem,
        "server": server.private_key_and_cert_chain_pem,
        "cert": client.cert_chain_pems[0],
        "key": client.private_key_pem,
    }
    for name, pem in pems.items():
        pem.write_to_path(folder / name)
    (folder / "key").chmod(0o600)
    ca, cert, key = folder / "ca", folder / "cert", folder / "key"

    http, nats, postgres = free_ports(3)
    database, broker = f"postgresql://memind:secret@127.0.0.1:{postgres}/memind", f"tls://127.0.0.1:{nats}"
    settings = {
        **TOKENS,
        "url": f"http://127.0.0.1:{http}",
        "http_port": http,
        "nats_url": broker,
        "nats_ca_file": ca,
        "nats_cert_file": cert,
        "nats_key_file": key,
        "database_url": f"{database}?sslmode=verify-full&sslrootcert={ca}&sslcert={cert}&sslkey={key}",
    }
    async with Deployment(folder) as deployment:
        await deployment.postgres(
            settings["database_url"],
            *("--ssl=on", "--ssl_ca_file=ca", "--ssl_cert_file=server", "--ssl_key_file=server"),
            files={
                "ca": pems["ca"].bytes(),
                "server": pems["server"].bytes(),
                "pg_hba.conf": b"hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-full",
            },
        )
        tls = f'cert_file: "{folder}/server", key_file: "{folder}/server", ca_file: "{ca}", verify: true'
        users = accounts.render(Tokens(**TOKENS))
        await deployment.nats(nats, f"tls {{ {tls} }}\n{deployment.jetstream('one')}{users}")
        await deployment.services(**settings)
        yield SimpleNamespace(settings=settings, folder=folder, broker=broker, database=database)


def environment(**settings):
    return mock.patch.dict(os.environ, clean_environment(**settings), clear=True)


async def connect_with(secured, url=None, **files):
    with environment(**{f"nats_{kind}_file": secured.folder / name for kind, name in files.items()}):
        await connection.connect(url or secured.broker, "service", TOKENS["service_token"])


async def test_a_run_goes_from_the_client_to_its_stream(secured):
    with environment(**secured.settings):
        async with Client.from_env() as client, client.subscribe(feeds.RUNS) as updates:
            run = await client.start_run(observing())
            assert (await take(updates, 1))[0].key == run.run_id


async def test_the_typescript_client_sends_a_command_over_tls(secured, node_package):
    argv = ["node", node_package.parents[1] / "examples/node/start-run.js"]
    env = clean_environment(**secured.settings)
    assert b"succeeded" in await asyncio.to_thread(subprocess.check_output, argv, env=env, timeout=60)


async def test_the_portal_kit_reports_a_shadow_run(secured):
    portal = {"shadow_observation_enabled": 1, "session_secret": SECRET, "portal_state_dir": secured.folder}
    with environment(**secured.settings, **portal):
        async with Client.from_env("admin") as admin:
            await admin.set_routing(SetRouting(expected_version=0, mode="shadow"))

            async def counted():
                return (await admin.shadow_metrics()).completed == 1

            async with PortalKit() as kit:
                await eventually(lambda: kit.routing_version)
                kit.observe(Task(new_id(), "page_data", user_id="u", session_id="s"))
                await eventually(counted)


async def test_every_service_shows_postgresql_its_certificate(secured):
    db = await asyncpg.connect(secured.settings["database_url"])
    sessions = await db.fetch(
        "select application_name, client_dn from pg_stat_ssl join pg_stat_activity using (pid)"
        " where application_name like 'memind-%'"
    )
    await db.close()
    assert {"memind-engine", "memind-api"} < {name for name, _ in sessions}
    assert all("CN=memind" in subject for _, subject in sessions)


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({}, "NATS_CA_FILE"),
        ({"ca": "other_ca", "cert": "cert", "key": "key"}, "NATS_CA_FILE"),
        ({"ca": "ca"}, "NATS_CERT_FILE"),
    ],
)
async def test_a_failed_handshake_with_nats_says_what_to_set(secured, files, advice):
    with refused("unavailable", advice):
        await connect_with(secured, **files)


async def test_settings_that_ask_for_tls_never_fall_back_to_plain_text(secured):
    (port,) = free_ports(1)
    async with Deployment(secured.folder) as plain:
        await plain.nats(port, "")
        with refused("unavailable", "offers none"):
            await connect_with(secured, f"tls://127.0.0.1:{port}")
        with refused("unavailable", "offers none"):
            await connect_with(secured, f"nats://127.0.0.1:{port}", ca="ca")


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"ca": "absent"}, "absent is missing"),
        ({"ca": "key"}, "not a PEM certificate"),
        ({"key": "key"}, "set NATS_CERT_FILE too"),
        ({"cert": "ca", "key": "key"}, "its unencrypted key"),
    ],
)
async def test_files_that_cannot_work_are_named(secured, files, cause):
    with pytest.raises(SetupError, match=cause):
        await connect_with(secured, **files)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("sslmode=verify-full&sslrootcert={0}/other_ca", "certificate verify failed"),
        ("sslmode=verify-full&sslrootcert={0}/ca", "valid client certificate"),
        ("sslmode=disable", "no encryption"),
    ],
)
async def test_a_failed_handshake_with_postgresql_gives_the_cause(secured, query, cause):
    settings = DatabaseSettings(database_url=f"{secured.database}?{query.format(secured.folder)}")
    with refused("unavailable", cause):
        async with Database(settings, "test") as database, database.connection():
            pass


async def test_a_missing_file_stops_a_service_at_its_start(secured):
    url = f"{secured.database}?sslmode=verify-full&sslrootcert={secured.folder}/absent"
    ended = cli("engine", **secured.settings | {"database_url": url})
    assert ended.returncode == 1
    assert f"DATABASE_URL: {secured.folder}/absent is missing" in ended.stderr


async def test_the_systems_authorities_can_vouch_for_postgresql(secured, monkeypatch):
    folder = secured.folder
    url = f"{secured.database}?sslrootcert=system&sslcert={folder}/cert&sslkey={folder}/key"

    async def connect(authorities):
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / authorities))
        async with Database(DatabaseSettings(database_url=url), "test") as database, database.connection():
            pass

    with refused("unavailable", "certificate verify failed"):
        await connect("other_ca")
    await connect("ca")
    assert cli("backup", folder / "dump", database_url=url).returncode == 0
