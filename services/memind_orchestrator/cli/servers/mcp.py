"""`mcp`."""

import asyncio
from pathlib import Path
from typing import get_args

import click

from memind_orchestrator.cli.options import data_dir_option
from memind_orchestrator.mcp.server import serve
from memind_orchestrator.mcp.tools import Tier


@click.command()
@click.option(
    "--tier",
    "tiers",
    type=click.Choice(get_args(Tier), case_sensitive=False),
    multiple=True,
    default=get_args(Tier),
    help="Offer only these tools; repeat it for more.  [default: all]",
)
@data_dir_option
def mcp(tiers: tuple[str, ...], data_dir: Path | None) -> None:
    """Serve the tools that an agent writes plans with, over MCP on standard input and output."""
    asyncio.run(serve(tiers, data_dir))
