"""A NATS that someone else set up: it has accounts already, or starts TLS before its greeting."""

import asyncio
import os
import ssl
import subprocess
from contextlib import closing, suppress
from unittest import mock

from memind_orchestrator.broker import accounts, connection
from memind_orchestrator.settings import Tokens
from ops.harness import clean_environment
from tests.deployment.servers import TOKENS, Deployment, cli, free_ports
from tests.support import refused


async def test_the_entries_join_accounts_that_are_there_already(tmp_path):
    (port,) = free_ports(1)
    (tmp_path / "memind.conf").write_text(cli("broker-config", "--entries", **TOKENS).stdout)
    theirs = """
        accounts {
            SYS: { users: [{user: sys, password: theirs}] }
            SHOP: { users: [{user: shop, password: theirs}] }
            include memind.conf
        }
        system_account: SYS
    """
    async with Deployment(tmp_path) as deployment:
        await deployment.nats(port, deployment.jetstream("one") + theirs)
        for user, token in (("sys", "theirs"), ("shop", "theirs"), ("streams", TOKENS["internal_token"])):
            nats = await connection.connect(f"nats://127.0.0.1:{port}", user, token)
            deployment.push_async_callback(nats.close)
        assert (await nats.jetstream().account_info()).streams == 0


def certificates(folder):
    """An authority without a key usage, as most guides make one, and a server's certificate from it."""
    (folder / "openssl.cnf").write_text("[req]\ndistinguished_name = name\n[name]\n")
    new = "openssl req -config openssl.cnf -x509 -newkey rsa:2048 -nodes -days 1"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca -addext basicConstraints=critical,CA:true",
        "-subj /CN=nats -keyout key -out cert -CA ca -CAkey ca.key -addext subjectAltName=IP:127.0.0.1",
    ):
        subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "cert", folder / "key")
    return context


async def test_a_broker_that_starts_with_tls_is_reached_or_the_setting_is_named(tmp_path):
    """NATS 2.9 has no `handshake_first`. To a client, a proxy that terminates TLS is the same."""
    (port,) = free_ports(1)

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def relay(reader, writer):
        broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, broker_writer), copy(broker_reader, writer))
        for each in (writer, broker_writer):
            with suppress(OSError):
                await each.wait_closed()

    async def connect(**settings):
        environment = clean_environment(nats_ca_file=tmp_path / "ca", **settings)
        with mock.patch.dict(os.environ, environment, clear=True):
            url = f"tls://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
            return await connection.connect(url, "streams", TOKENS["internal_token"])

    async with Deployment(tmp_path) as deployment:
        await deployment.nats(port, deployment.jetstream("one") + accounts.render(Tokens(**TOKENS)))
        proxy = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=certificates(tmp_path))
        deployment.callback(proxy.close)
        with refused("unavailable", "set MEMIND_ORCHESTRATOR_NATS_HANDSHAKE_FIRST=1"):
            await connect()
        nats = await connect(nats_handshake_first=1)
        assert (await nats.jetstream().account_info()).streams == 0
        await nats.close()
