"""`up`: the local stack."""

import asyncio
import shlex
from pathlib import Path

import click

from memind_orchestrator import settings
from memind_orchestrator.cli.options import data_dir_option
from memind_orchestrator.local import programs, stack
from memind_orchestrator.runtime import process

_PORT = click.IntRange(0, 65535)


@click.command()
@data_dir_option
@click.option("--http-port", type=_PORT, help="0 is any free port.  [default: the last one used, or 7420]")
@click.option("--nats-port", type=_PORT, help="0 is any free port.  [default: the last one used, or 7422]")
def up(data_dir: Path | None, http_port: int | None, nats_port: int | None) -> None:
    """Run PostgreSQL, NATS and every service on this machine, until Ctrl-C."""
    directory = (data_dir or settings.default_data_dir()).resolve()

    def announce(url: str, nats_url: str) -> None:
        env = directory / "env"
        click.echo(  # in one write: a script may stop reading after the first line
            f"ready  api {url}  broker {nats_url}  tokens in {env}\n"
            f"console {url}/console/  log in with what this prints: grep ADMIN_TOKEN {shlex.quote(str(env))}"
        )

    process.configure_logs("up")
    try:
        asyncio.run(stack.up(directory, http_port, nats_port, announce))
    except programs.MissingProgram as missing:
        raise click.ClickException(str(missing)) from None
