"""`engine`."""

from functools import partial
from pathlib import Path

import click

from memind_orchestrator import settings
from memind_orchestrator.cli.options import data_dir_option
from memind_orchestrator.engine.leadership import serve
from memind_orchestrator.runtime import process


@click.command()
@data_dir_option
def engine(data_dir: Path | None) -> None:
    """Run the engine. If one is already running, this one stands by."""
    process.run("engine", partial(serve, settings.load(settings.EngineSettings, data_dir)))
