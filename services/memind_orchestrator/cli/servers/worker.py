"""`worker`."""

from functools import partial
from pathlib import Path

import click

from memind_orchestrator.cli.options import config_option, data_dir_option
from memind_orchestrator.runtime import process
from memind_orchestrator.worker.service import serve


@click.command()
@config_option
@data_dir_option
def worker(config: Path, data_dir: Path | None) -> None:
    """Run a worker. SIGTERM or Ctrl-C lets its jobs finish, and a second one stops them."""
    process.run("worker", partial(serve, config, data_dir))
