"""`projector`."""

from functools import partial
from pathlib import Path

import click

from memind_orchestrator import settings
from memind_orchestrator.cli.options import data_dir_option
from memind_orchestrator.projector.service import serve
from memind_orchestrator.runtime import process
from memind_projections.registry import PROJECTIONS


@click.command()
@click.argument("name")
@data_dir_option
def projector(name: str, data_dir: Path | None) -> None:
    """Run the projector of one read model. If one is already running, this one stands by."""
    name = click.Choice(list(PROJECTIONS), case_sensitive=False)(name)
    configured = settings.load(settings.ProjectorSettings, data_dir)
    process.run(f"projector:{name}", partial(serve, configured, PROJECTIONS[name]()))
