"""`api`."""

from functools import partial
from pathlib import Path

import click

from memind_orchestrator import settings
from memind_orchestrator.api.service import serve
from memind_orchestrator.cli.options import data_dir_option
from memind_orchestrator.runtime import process


@click.command()
@data_dir_option
def api(data_dir: Path | None) -> None:
    """Run the HTTP api."""
    process.run("api", partial(serve, settings.load(settings.ApiSettings, data_dir)))
