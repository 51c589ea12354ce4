"""`broker-config`."""

from pathlib import Path

import click

from memind_orchestrator import settings
from memind_orchestrator.broker import accounts
from memind_orchestrator.cli.options import data_dir_option


@click.command("broker-config")
@data_dir_option
def broker_config(data_dir: Path | None) -> None:
    """Print the accounts and permissions for a NATS server of your own. The output includes the tokens."""
    click.echo(accounts.render(settings.load(settings.Tokens, data_dir)), nl=False)
