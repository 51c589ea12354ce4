"""`mcp`."""

import asyncio
from pathlib import Path

import click

from memind_orchestrator.cli.options import data_dir_option
from memind_orchestrator.mcp.server import serve


@click.command()
@click.option(
    "--tier",
    "tiers",
    type=click.Choice(["front", "write", "read"], case_sensitive=False),
    multiple=True,
    default=["front", "write", "read"],
    help="Offer only these tools; repeat it for more.  [default: all]",
)
@data_dir_option
def mcp(tiers: tuple[str, ...], data_dir: Path | None) -> None:
    """Serve the tools that an agent writes plans with, over MCP on standard input and output."""
    asyncio.run(serve(tiers, data_dir))
