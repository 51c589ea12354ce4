"""The roles' tokens and the api's internal token are rotated while callers keep sending."""

import asyncio
import signal
from contextlib import asynccontextmanager

import aiohttp

from memind_orchestrator.broker import connection
from memind_orchestrator.client import Client
from memind_orchestrator.local.stack import SERVICES
from memind_schemas import feeds
from ops.harness import COMMAND, clean_environment
from tests.deployment.servers import TOKENS, Deployment, cli, free_ports, problems
from tests.support import eventually, observing, refused, take

OLD = TOKENS
NEW = {name: f"new-{token}" for name, token in OLD.items()}
NEXT = {name.replace("_token", "_next_token"): token for name, token in NEW.items()}


class Installation(Deployment):
    """The servers and services, with a second api that replaces the first as behind a load balancer."""

    async def begin(self):
        self.nats_port, postgres = free_ports(2)
        self.nats_url = f"nats://127.0.0.1:{self.nats_port}"
        database_url = f"postgresql://memind:secret@127.0.0.1:{postgres}/memind"
        self.addresses = {"nats_url": self.nats_url, "database_url": database_url}
        await self.postgres(database_url)
        (self.folder / "memind.conf").write_text(cli("broker-config", **OLD).stdout)
        self.broker = await self.nats(self.nats_port, self.jetstream("one") + "include memind.conf")
        for words in SERVICES:
            if words != ["api"]:
                await self.start(
                    "-".join(words), [COMMAND, *words], clean_environment(**self.addresses, **OLD)
                )
        await self.replace_api(OLD)

    async def replace_api(self, tokens):
        (port,) = free_ports(1)
        environment = clean_environment(**self.addresses, **tokens, http_port=port)
        await self.start(f"api-{port}", [COMMAND, "api"], environment)
        await self.ready(url := f"http://127.0.0.1:{port}")
        self.url = url

    async def reload_broker(self, tokens):
        printed = await asyncio.to_thread(cli, "broker-config", **tokens)
        (self.folder / "memind.conf").write_text(printed.stdout)
        before = self.broker.log_file.read_text().count("Reloaded server configuration")
        self.broker._process.send_signal(signal.SIGHUP)
        await eventually(
            lambda: self.broker.log_file.read_text().count("Reloaded server configuration") > before
        )

    @asynccontextmanager
    async def calling(self, tokens):
        """Start runs over NATS and over HTTP for as long as the block lasts. Any refusal fails the test."""
        token, done = tokens["service_token"], asyncio.Event()

        async def call():
            async with Client(token=token, nats_url=self.nats_url, timeout=60) as over_nats:
                while True:
                    is_last = done.is_set()
                    async with Client(token=token, url=self.url, timeout=60) as over_http:
                        for client in (over_nats, over_http):
                            run = await client.start_run(observing())
                            assert (await over_http.get_run(run.run_id)).status == "succeeded"
                    if is_last:
                        return
                    await asyncio.sleep(0.05)

        async with asyncio.TaskGroup() as group:
            group.create_task(call())
            yield
            done.set()

    async def session(self, method, **headers):
        headers |= {"Memind-Console": "1"}
        async with aiohttp.request(method, f"{self.url}/console/api/session", headers=headers) as response:
            return response

    async def log_in(self, tokens):
        response = await self.session("POST", Authorization=f"Bearer {tokens['admin_token']}")
        assert response.status == 200
        return response.headers["Set-Cookie"].partition(";")[0]

    async def is_logged_in(self, cookie):
        return (await self.session("GET", Cookie=cookie)).ok


async def test_no_call_fails_and_the_old_tokens_end(tmp_path):
    async with Installation(tmp_path) as installation:
        await installation.begin()
        old_session = await installation.log_in(OLD)

        async with installation.calling(OLD):
            await installation.reload_broker(OLD | NEXT)
            await installation.replace_api(OLD | NEXT)
            addresses = {"url": installation.url, "nats_url": installation.nats_url}
            found = await asyncio.to_thread(problems, **addresses, **OLD, **NEXT)
            assert found.keys() == {"tokens"} and "ADMIN_NEXT_TOKEN is set" in found["tokens"]
            assert await installation.is_logged_in(old_session)

        async with installation.calling(NEW):
            new_session = await installation.log_in(NEW)
            await installation.replace_api(NEW)
            # The engine and the projectors stand for services that have yet to get the new internal token.
            internal = {"internal_token": OLD["internal_token"], "internal_next_token": NEW["internal_token"]}
            await installation.reload_broker(NEW | internal)

        assert await installation.is_logged_in(new_session)
        assert not await installation.is_logged_in(old_session)
        with refused("unauthorized"):
            await connection.connect(installation.nats_url, "service", OLD["service_token"])
        async with Client(token=OLD["service_token"], url=installation.url) as client:
            with refused("unauthorized"):
                await client.list_runs()
        addresses["url"] = installation.url
        async with (
            Client(token=NEW["admin_token"], role="admin", **addresses) as admin,
            admin.subscribe(feeds.RUNS, (request := observing()).run_id) as updates,
        ):
            await admin.start_run(request)
            assert (await take(updates, 1))[0].key == request.run_id
