"""The private nats-server: its configuration, its command line, and a watchdog."""

import asyncio
from pathlib import Path
from urllib.parse import urlsplit

from memind_orchestrator.broker import accounts, internal
from memind_orchestrator.broker.connection import OUTAGES, connect
from memind_orchestrator.local import programs
from memind_orchestrator.local.child import ChildProcess
from memind_orchestrator.runtime.process import log
from memind_orchestrator.settings import Tokens
from memind_schemas.errors import Refusal

CHECK_SECONDS = 3
FAILED_CHECKS = 3

_START_SECONDS = 60
"""How long a killed server is left to check its files."""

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

    That covers a server that is frozen, and one that has turned JetStream off after a disk error.
    """
    failed = 0
    while True:
        await asyncio.sleep(CHECK_SECONDS)
        failed = 0 if await _answers(url, tokens) else failed + 1
        if failed == FAILED_CHECKS:
            log.warning("child_hung", child=server.name)
            server.kill()
            await asyncio.sleep(_START_SECONDS)
            failed = 0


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
