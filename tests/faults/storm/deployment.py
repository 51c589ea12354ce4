"""The deployment that a storm tests. A process that dies is restarted; nothing else is repaired."""

import asyncio
import signal
from collections import Counter
from pathlib import Path

import psutil
from aiohttp import web
from aiohttp.test_utils import TestServer

from memind_orchestrator.broker import accounts
from memind_orchestrator.client import Client
from memind_orchestrator.local.stack import SERVICES
from memind_orchestrator.runtime.process import background
from memind_orchestrator.settings import Tokens
from memind_schemas.plan.catalogue import UpdateCatalogue
from ops.harness import COMMAND, clean_environment
from tests.deployment.servers import TOKENS, Deployment, cli, free_ports
from tests.deployment.test_cluster import start_cluster
from tests.faults.storm import tools
from tests.portals import Proxy
from tests.support import ACTIVE_ROUTING, OPEN_GATES, eventually

LIMITS = {"max_active_jobs": 6, "max_active_jobs_per_subject": 2, "max_jobs_per_minute": 200}
WORKSPACES = ("a", "b", "c", "staged")
"""Agents work in these in place, so their lines show any overlap. In a `Site` they work on copies."""
WORKERS = ("worker-1", "worker-2")
ENGINES = ("engine", "engine-2")
RECOVERY_TIMEOUT = 120
"""The seconds that any recovery may take. It is generous, to allow for a busy machine."""

_STANDBYS = {"engine-2": ["engine"], "projector-runs-2": ["projector", "runs"]}
_WORKER = """
id = "{name}"
concurrency = {concurrency}
root = "workspaces"
copies.dir = "copies"
workspaces = {{ {workspaces}, "site-*" = "sites/site-*" }}
adapters.command = {{ enabled = true, argv = {argv} }}
adapters.in_place = {{ enabled = true, in_place = true, argv = {argv} }}
plans.tool_files = ["{tools}"]
"""
_ARGV = """["sh", "-c", 'sh "$MEMIND_JOB_INSTRUCTION_FILE"']"""
# A worker has one table for each adapter, so the `command` adapter is also installed under a second name.
_PLUG_IN = "[memind_orchestrator.adapters]\nin_place = memind_orchestrator.worker.adapters.command:Command\n"


class StormDeployment(Deployment):
    """PostgreSQL, NATS, every service, a standby engine and projector, two workers and a trace collector."""

    def __init__(self, folder, brokers=1, *, concurrency=3, sabotaged=False, **settings):
        super().__init__(folder)
        self.settings = OPEN_GATES | LIMITS | {"lease_ms": 5000} | settings
        self.sites, self.breakpoints = folder / "workspaces" / "sites", folder / "breakpoints"
        self.children = {}
        self.crashes = Counter()
        """How often each process exited without being killed by a fault."""
        self._brokers, self._concurrency = brokers, concurrency
        self._environment = {
            "PYTHONPATH": f"{Path(__file__).with_name('injected')}:{folder / 'plug-ins'}",
            "STORM_BREAKPOINTS": str(self.breakpoints),
            "STORM_SABOTAGE": "1" if sabotaged else "",
        }

    async def open(self):
        await self._start_collector()
        (http,) = free_ports(1)
        self.addresses = {"url": f"http://127.0.0.1:{http}", "nats_url": await self._start_brokers()}
        writers_url = await self._start_database()

        settings = TOKENS | self.settings | self.addresses
        settings |= {"http_port": http, "stream_replicas": self._brokers}
        for name, words in ({"-".join(words): words for words in SERVICES} | _STANDBYS).items():
            database_url = self.database_url if name == "api" else writers_url
            await self._start_service(name, words, **settings, database_url=database_url)
        await self._start_workers()
        await self.ready(self.addresses["url"])
        async with self.client("admin") as admin:
            await admin.set_routing(ACTIVE_ROUTING)
            await admin.update_catalogue(UpdateCatalogue((tools.once.definition, tools.again.definition)))
            await eventually(
                lambda: all("worker_ready" in self.log(name) for name in WORKERS), RECOVERY_TIMEOUT
            )

    async def _start_database(self):
        """Returns the URL for the engines and the projectors, whose traffic goes through `database_proxy`."""
        (port,) = free_ports(1)
        self.database_url = f"postgresql://memind:secret@127.0.0.1:{port}/memind"
        await self.postgres(self.database_url)
        self.database_proxy = await self.enter_async_context(Proxy(self.database_url).serving())
        return self.database_proxy.url

    async def _start_collector(self):
        async def collect(request):
            self.traces.extend(await request.read())
            return web.Response()

        self.traces, collector = bytearray(), web.Application(client_max_size=2**26)
        collector.router.add_post("/v1/traces", collect)
        server = await self.enter_async_context(TestServer(collector))
        self._environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.port}"

    async def _start_brokers(self):
        if self._brokers == 3:
            self.nodes, url = await start_cluster(self)
            return url
        (port,) = free_ports(1)
        await self.nats(port, self.jetstream("one") + accounts.render(Tokens(**TOKENS)))
        return f"nats://127.0.0.1:{port}"

    async def _start_workers(self):
        (metadata := self.folder / "plug-ins" / "in_place-1.0.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: in_place\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(_PLUG_IN)
        self.sites.mkdir(parents=True)
        for workspace in WORKSPACES:
            self.writes(workspace).parent.mkdir(parents=True)
            self.writes(workspace).touch()
        workspaces = ", ".join(f'{workspace} = "{workspace}"' for workspace in WORKSPACES)
        table = {"concurrency": self._concurrency, "argv": _ARGV}
        for name in WORKERS:
            file = self.folder / f"{name}.toml"
            file.write_text(_WORKER.format(name=name, workspaces=workspaces, tools=tools.__file__, **table))
            token = TOKENS["worker_token"]
            await self._start_service(
                name, ["worker", "--config", file], **self.addresses, worker_token=token
            )

    async def _start_service(self, name, words, **settings):
        await self.start(name, [COMMAND, *words], clean_environment(**settings) | self._environment)

    async def _supervise(self, child):
        self.children[child.name] = await super()._supervise(child)
        child.wanted = asyncio.Event()
        child.wanted.set()
        await self.enter_async_context(background(self._keep_alive(child)))
        return child

    async def _keep_alive(self, child):
        while True:
            # PostgreSQL's exits do not count: it refuses to start while a backend of the killed server lives.
            if await child._process.wait() != -signal.SIGKILL and child.name != "postgres":
                self.crashes[child.name] += 1
            await asyncio.sleep(0.2)
            await child.wanted.wait()
            await child.start()

    @property
    def brokers(self):
        return [name for name in self.children if name.startswith("nats")]

    async def process(self, name):
        """Wait until the named process is running, and return it."""
        child = self.children[name]
        await eventually(lambda: child._process.returncode is None, RECOVERY_TIMEOUT)
        return psutil.Process(child._process.pid)

    def client(self, role="service", *, nats=True, token=None):
        """A client whose timeout is longer than any outage."""
        addresses = self.addresses if nats else {"url": self.addresses["url"]}
        return Client(token=token or TOKENS[f"{role}_token"], role=role, timeout=3600, **addresses)

    async def cli(self, *arguments):
        settings = TOKENS | self.addresses | {"database_url": self.database_url}
        return await asyncio.to_thread(cli, *arguments, **settings)

    def log(self, name):
        return self.children[name].log_file.read_text(errors="replace")

    def writes(self, workspace):
        """The file that every agent and tool in this workspace appends to."""
        return self.folder / "workspaces" / workspace / "writes"
