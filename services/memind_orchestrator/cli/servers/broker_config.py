"""`broker-config`."""

from pathlib import Path

import click

from memind_orchestrator import settings
from memind_orchestrator.broker import accounts
from memind_orchestrator.cli.options import data_dir_option


@click.command("broker-config")
@click.option(
    "--entries", is_flag=True, help="Print only the entries, to include in an `accounts` block that you have."
)
@data_dir_option
def broker_config(entries: bool, data_dir: Path | None) -> None:
    """Print the accounts and permissions for a NATS server of your own. The output includes the tokens."""
    render = accounts.render_entries if entries else accounts.render
    click.echo(render(settings.load(settings.Tokens, data_dir)), nl=False)
