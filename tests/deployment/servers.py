"""Servers and services started one by one, as an operator would, without `up`."""

import asyncio
import json
import os
import secrets
import socket
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

import aiohttp

from memind_orchestrator.local import programs
from memind_orchestrator.local.child import ChildProcess
from memind_orchestrator.local.postgres import Postgres
from memind_orchestrator.local.stack import SERVICES
from memind_schemas.roles import ROLES
from ops.harness import COMMAND, clean_environment
from tests.support import eventually

TOKENS = {f"{user}_token": f"{user}_{secrets.token_hex(16)}" for user in (*ROLES, "internal")}


def free_ports(count):
    held = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in held]
    for each in held:
        each.close()
    return ports


def cli(*arguments, **settings):
    environment = clean_environment(**settings)
    return subprocess.run([COMMAND, *arguments], env=environment, capture_output=True, text=True, timeout=120)


def problems(**settings):
    """Run the doctor, and return the text of its warnings and failures by check."""
    ended = cli("doctor", "--json", **settings)
    report = json.loads(ended.stdout)
    assert report["healthy"] == all(each["status"] != "failed" for each in report["findings"])
    assert ended.returncode == (not report["healthy"])
    found = {}
    for each in report["findings"]:
        if each["status"] in ("warning", "failed"):
            assert each["remedy"]
            said = f"{each['status']}: {each['detail']}; {each['remedy']}"
            found[each["check"]] = found.get(each["check"], "") + said
    return found


@asynccontextmanager
async def altered(db, change, undo):
    await db.execute(change)
    try:
        yield
    finally:
        await db.execute(undo)


async def listening(port):
    def accepts():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    await eventually(accepts)


class Deployment(AsyncExitStack):
    """Starts servers and services as child processes in `folder`, and stops them on exit."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    async def start(self, name, argv, environment):
        return await self._supervise(ChildProcess(name, argv, environment, self.folder / f"{name}.log"))

    async def _supervise(self, child):
        await child.start()
        self.push_async_callback(child.stop)
        return child

    async def postgres(self, url, *options, files=()):
        """Start PostgreSQL. `files` are written to its data directory, so that `options` can refer to them."""
        (self.folder / "logs").mkdir()
        postgres = Postgres(self.folder, url)
        server = self.enter_context(postgres.child())
        await postgres.initialise(server)
        data = self.folder / "postgres" / "data"
        for name, content in dict(files).items():
            (data / name).write_bytes(content)
            (data / name).chmod(0o600)
            os.chown(data / name, data.stat().st_uid, data.stat().st_gid)
        await self._supervise(replace(server, argv=[*server.argv, *options]))
        await postgres.create_database()

    async def nats(self, port, configuration):
        file = self.folder / f"nats-{port}.conf"
        file.write_text(f'listen: "127.0.0.1:{port}"\n{configuration}')
        program = programs.find("nats-server")
        server = await self.start(f"nats-{port}", [program.path, "--config", file], program.environment)
        await listening(port)
        return server

    def jetstream(self, name):
        return f'server_name: {name}\njetstream {{ store_dir: "{self.folder / name}" }}\n'

    async def services(self, **settings):
        environment = clean_environment(**settings)
        children = [await self.start("-".join(words), [COMMAND, *words], environment) for words in SERVICES]
        await self.ready(settings["url"])
        return children

    async def ready(self, url):
        async def answers():
            with suppress(aiohttp.ClientError):
                async with aiohttp.request("GET", f"{url}/readyz") as response:
                    return response.ok
            await asyncio.sleep(0.2)
            return False

        try:
            await eventually(answers, 100)
        except TimeoutError:
            logs = (f"{log.name}:\n{log.read_text()[-1500:]}" for log in self.folder.glob("*.log"))
            raise AssertionError("\n".join(["not ready", *logs])) from None
