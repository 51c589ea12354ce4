"""The private nats-server: its configuration and its command line."""

from pathlib import Path
from urllib.parse import urlsplit

from memind_orchestrator.broker import accounts
from memind_orchestrator.local import programs
from memind_orchestrator.local.child import ChildProcess
from memind_orchestrator.settings import Tokens


def child(data_dir: Path, url: str, tokens: Tokens) -> ChildProcess:
    program = programs.find("nats-server")
    configuration = data_dir / "nats.conf"
    configuration.touch(0o600)
    configuration.write_text(f'listen: "{urlsplit(url).netloc}"\n{accounts.render(tokens)}')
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
