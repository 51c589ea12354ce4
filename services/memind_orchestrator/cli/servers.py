"""The verbs that run a deployment: all of it at once, or one service."""

import shlex
import sys
from functools import partial
from pathlib import Path

import click

from memind_orchestrator.cli.options import data_dir_option

_PORT = click.IntRange(0, 65535)


def _do_without(*modules: str) -> None:
    """nats-py and structlog import these if they can, for features we never use. That is a third of a start."""
    sys.modules.update(dict.fromkeys(modules))  # type: ignore[arg-type]


@click.command()
@data_dir_option
@click.option("--http-port", type=_PORT, help="0 is any free port.  [default: the last one used, or 7420]")
@click.option("--nats-port", type=_PORT, help="0 is any free port.  [default: the last one used, or 7422]")
def up(data_dir: Path | None, http_port: int | None, nats_port: int | None) -> None:
    """Run PostgreSQL, NATS and every service on this machine, until Ctrl-C."""
    import asyncio

    from memind_orchestrator import settings
    from memind_orchestrator.local import programs, stack
    from memind_orchestrator.runtime import process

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


@click.command()
@data_dir_option
def engine(data_dir: Path | None) -> None:
    """Run the engine. Any beyond the first stand by."""
    _do_without("aiohttp", "rich")
    from memind_orchestrator import settings
    from memind_orchestrator.engine.leadership import serve
    from memind_orchestrator.runtime import process

    process.run("engine", partial(serve, settings.load(settings.EngineSettings, data_dir)))


@click.command()
@data_dir_option
def api(data_dir: Path | None) -> None:
    """Run the HTTP api."""
    from memind_orchestrator import settings
    from memind_orchestrator.api.service import serve
    from memind_orchestrator.runtime import process

    process.run("api", partial(serve, settings.load(settings.ApiSettings, data_dir)))


@click.command()
@click.argument("name")
@data_dir_option
def projector(name: str, data_dir: Path | None) -> None:
    """Run the projector of one read model. Any beyond the first stand by."""
    _do_without("aiohttp", "rich")
    from memind_orchestrator import settings
    from memind_orchestrator.projector.service import serve
    from memind_orchestrator.runtime import process
    from memind_projections.registry import PROJECTIONS

    name = click.Choice(list(PROJECTIONS), case_sensitive=False)(name)
    configured = settings.load(settings.ProjectorSettings, data_dir)
    process.run(f"projector:{name}", partial(serve, configured, PROJECTIONS[name]()))


@click.command("broker-config")
@data_dir_option
def broker_config(data_dir: Path | None) -> None:
    """Print the accounts and permissions for a NATS server of your own. They hold the tokens."""
    from memind_orchestrator import settings
    from memind_orchestrator.broker import accounts

    click.echo(accounts.render(settings.load(settings.Tokens, data_dir)), nl=False)
