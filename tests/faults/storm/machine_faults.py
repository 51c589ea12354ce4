"""A full disk, a clock step and a PostgreSQL failover, with the deployment that they need.

None touches the machine: the disk is a small tmpfs or a file size limit, and the clock is shifted in each process.
"""

import asyncio
import os
import shutil
import subprocess
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

import asyncpg
import psutil

from memind_orchestrator.local import nats_server
from memind_orchestrator.local.child import ChildProcess
from memind_orchestrator.local.postgres import Postgres
from memind_orchestrator.runtime.process import background
from memind_orchestrator.settings import Tokens
from tests.deployment.servers import TOKENS, free_ports
from tests.faults.storm.deployment import ENGINES, RECOVERY_TIMEOUT, StormDeployment
from tests.faults.storm.faults import leader_among
from tests.faults.storm.processes import killed
from tests.support import eventually, failed_probes

_URL = "postgresql://memind:secret@{}/memind"

# The tmpfs exists only in this process's mount namespace, and goes away with it.
_MOUNT = 'mount -t tmpfs -o size=64m disk "$0" && mkdir "$0/store" && exec sleep inf'

# Leases are timed by the database's clock. These functions hide the built-in ones.
_SHIFTABLE_CLOCK = """
create table public.clock as select interval '0' as shift;
create function public.clock_timestamp() returns timestamptz
    return pg_catalog.clock_timestamp() + (select shift from public.clock);
create function public.now() returns timestamptz stable return pg_catalog.now() + (select shift from public.clock);
alter database memind set search_path = public, pg_catalog
"""


class ReplicatedDeployment(StormDeployment):
    """PostgreSQL has a synchronous standby, JetStream has a small disk, and the services' clock can be shifted."""

    def __init__(self, folder):
        super().__init__(folder)
        self.clock = folder / "clock"
        self.clock.write_text("0")
        self._environment["STORM_CLOCK"] = str(self.clock)

    async def _start_brokers(self):
        (mount_point := self.folder / "disk").mkdir()
        holder = ChildProcess("disk", ["unshare", "-rm", "sh", "-c", _MOUNT, mount_point], os.environ)
        await holder.start()
        self.push_async_callback(holder.stop)
        self.store = Path(f"/proc/{holder._process.pid}/root{mount_point}/store")
        await eventually(self.store.exists)
        return await super()._start_brokers()

    def jetstream(self, name):
        return f'jetstream {{ store_dir: "{self.store}", max_file_store: 4GB }}\n'

    async def open(self):
        """A full disk can deadlock NATS, so it gets the watchdog that `up` gives it."""
        await super().open()
        broker, url = self.children[self.brokers[0]], self.addresses["nats_url"]
        await self.enter_async_context(background(nats_server.kill_when_hung(broker, url, Tokens(**TOKENS))))

    async def _start_database(self):
        hosts = [f"127.0.0.1:{port}" for port in free_ports(2)]
        primary_url, self.standby_url = map(_URL.format, hosts)
        await self.postgres(primary_url)
        async with connected(primary_url) as db:
            await db.execute(_SHIFTABLE_CLOCK)
            await self._start_standby(primary_url)
            await db.execute("alter system set synchronous_standby_names = '*'")
            await db.execute("select pg_reload_conf()")
            is_synchronous = "select true from pg_stat_replication where sync_state = 'sync'"
            await eventually(lambda: db.fetchval(is_synchronous), RECOVERY_TIMEOUT)
        self.database_url = _URL.format(",".join(hosts))
        return self.database_url

    async def _start_standby(self, primary_url):
        (self.folder / "standby" / "logs").mkdir(parents=True)
        server = self.enter_context(Postgres(self.folder / "standby", self.standby_url).child())
        data = self.folder / "standby" / "postgres" / "data"
        program = Path(server.argv[0]).with_name("pg_basebackup")
        argv = [
            program,
            "-d",
            primary_url,
            "-D",
            data,
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ]
        await asyncio.to_thread(subprocess.run, argv, env=server.environment, check=True)
        for path in (data, *data.rglob("*")) if server.user else ():
            shutil.chown(path, server.user.pw_uid, server.user.pw_gid)
        await self._supervise(replace(server, name="postgres-standby"))


@asynccontextmanager
async def connected(url):
    db = await asyncpg.connect(url)
    try:
        yield db
    finally:
        await db.close()


async def fill_the_disks(traffic, random):
    """First JetStream's and then PostgreSQL's, each until health has noticed."""
    deployment = traffic.deployment

    async def wait_until_failing(probe):
        async def is_failing():
            return probe in await failed_probes(deployment.addresses["url"])

        await eventually(is_failing, RECOVERY_TIMEOUT)

    filler = deployment.store / "filler"
    async with background(_keep_filling(filler)):
        await wait_until_failing("publisher:runs")
    await asyncio.to_thread(filler.unlink)
    await deployment.ready(deployment.addresses["url"])

    server = await deployment.process("postgres")
    for process in server.children():  # not the server itself, so that its next children can write again
        with suppress(psutil.NoSuchProcess):
            await _forbid_writes(process)
    await wait_until_failing("database")


async def _keep_filling(file):
    with file.open("wb", buffering=0) as filler:
        while True:
            with suppress(OSError):
                while filler.write(bytes(2**20)):
                    pass
            await asyncio.sleep(0.01)


async def _forbid_writes(process):
    """Set a file size limit of zero. Only a process of the same user is sure to be allowed to."""
    user = {"user": process.uids().real, "group": process.gids().real} if os.geteuid() == 0 else {}
    await asyncio.to_thread(
        subprocess.run, ["prlimit", f"--pid={process.pid}", "--fsize=0"], capture_output=True, **user
    )


async def set_the_clock_back(traffic, random):
    """The leaders have just died, so their leases end an hour ahead."""
    deployment = traffic.deployment
    groups = ENGINES, ("projector-runs", "projector-runs-2")
    leaders = [leader_among(*group)(deployment, random) for group in groups]
    async with connected(deployment.database_url) as db, killed(deployment, *leaders):
        await db.execute("update public.clock set shift = '-1 hour'")
        (shifted := deployment.clock.with_suffix(".new")).write_text("-3600")
        shifted.rename(deployment.clock)


async def fail_over(traffic, random):
    """Kill the primary for good, and promote its standby."""
    deployment = traffic.deployment
    server = await deployment.process("postgres")
    deployment.children["postgres"].wanted.clear()
    for process in (server, *server.children()):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    async with connected(deployment.standby_url) as db:
        assert await db.fetchval("select pg_promote()")


ROUNDS = [
    {"fill the disks": fill_the_disks},
    {"set the clock back an hour": set_the_clock_back},
    {"fail over to the synchronous standby": fail_over},
]
