"""The private nats-server: its configuration, its command line, and a watchdog."""

import asyncio
import time
from pathlib import Path
from urllib.parse import urlsplit

from memind_orchestrator.broker import accounts, internal
from memind_orchestrator.broker.connection import OUTAGES, connect
from memind_orchestrator.local import programs
from memind_orchestrator.local.child import ChildProcess
from memind_orchestrator.runtime.process import log
from memind_orchestrator.settings import Tokens
from memind_schemas.errors import Refusal

CHECK_SECONDS = 2
FAILED_CHECKS = 4

_START_SECONDS = 120
"""How long a restarted server may take to check its files before it first answers."""

# The streams have their own limits. The default depends on the disk's free space at each start, and a stream
# whose limit no longer fits is not opened.
_STORE_LIMIT = "jetstream { max_file_store: 1024TB }"


def child(data_dir: Path, url: str, tokens: Tokens) -> ChildProcess:
    program = programs.find("nats-server")
    configuration = data_dir / "nats.conf"
    configuration.touch(0o600)
    configuration.write_text(f'listen: "{urlsplit(url).netloc}"\n{_STORE_LIMIT}\n{accounts.render(tokens)}')
    argv: list[str | Path] = [
        program.path,
        "--config",
        configuration,
        "--jetstream",
        "--store_dir",
        data_dir / "nats",
    ]
    # One thread is enough to keep up with the engine. More would spin, and take CPU time from it.
    environment = program.environment | {"GOMAXPROCS": "1"}
    return ChildProcess("nats-server", argv, environment, data_dir / "logs" / "nats.log")


async def kill_when_hung(server: ChildProcess, url: str, tokens: Tokens) -> None:
    """Kill the server, so that it is restarted, when JetStream fails several checks in a row.

    That covers a server that is frozen, and one whose JetStream a full disk has deadlocked or turned off.
    """
    failed, starting_until = 0, 0.0
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        if await _answers(url, tokens):
            failed, starting_until = 0, 0.0
        elif (failed := failed + 1) >= FAILED_CHECKS and time.monotonic() > starting_until:
            log.warning("child_hung", child=server.name)
            server.kill()
            starting_until = time.monotonic() + _START_SECONDS


async def _answers(url: str, tokens: Tokens) -> bool:
    try:
        async with asyncio.timeout(CHECK_SECONDS):
            connection = await connect(url, internal.STREAMS_USER, tokens.of("internal"))
            try:
                await connection.jetstream().streams_info()
            finally:
                await connection.close()
    except Refusal as refusal:
        return refusal.code == "unauthorized"  # its tokens were changed by a reload
    except OUTAGES:
        return False
    return True
