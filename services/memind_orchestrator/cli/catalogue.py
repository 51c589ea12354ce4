"""`catalogue`: the tools and templates that plans may use. `mcp`: the server that agents write plans through."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from memind_orchestrator.cli import output, plan_files
from memind_orchestrator.cli.options import data_dir_option, json_option, with_client
from memind_orchestrator.cli.workers import config_option

if TYPE_CHECKING:
    from memind_orchestrator.client import Client
    from memind_schemas.plan.catalogue import CatalogueSnapshot


@click.group()
def catalogue() -> None:
    """Keep the tools and templates that plans may use."""


@catalogue.command()
@json_option
@with_client("plan_reader")
async def show(client: Client, as_json: bool) -> None:
    """Show the catalogue. As JSON, it can be edited and given to `catalogue update`."""
    _show(await client.get_catalogue(), as_json)


@catalogue.command("import")
@config_option
@json_option
@with_client("admin")
async def import_tools(client: Client, config: Path, as_json: bool) -> None:
    """Put a worker's tools in the catalogue. This runs its tool modules and MCP servers.

    An MCP server's tool that is there already stays as it is, with whatever you granted it.
    """
    from memind_orchestrator.worker.config import load_config
    from memind_orchestrator.worker.steps.toolbox import open_toolbox
    from memind_schemas.plan.catalogue import UpdateCatalogue

    worker = load_config(config)
    if worker.plans is None:
        raise click.ClickException(f"{worker.file} names no tools; add a [plans] table")
    known = {tool.name for tool in (await client.get_catalogue()).tools}
    async with open_toolbox(worker.file, worker.plans) as (written, discovered):
        new = [tool for tool in discovered if tool.definition.name not in known]
    tools = tuple(tool.definition for tool in (*written, *new))
    _show(await client.update_catalogue(UpdateCatalogue(tools)), as_json)


@catalogue.command()
@click.argument("file", type=click.File("rb"))
@json_option
@with_client("admin")
async def update(client: Client, file: BinaryIO, as_json: bool) -> None:
    """Apply a YAML or JSON file of tools, templates, removeTools and removeTemplates; - is standard input."""
    from memind_schemas.plan.catalogue import UpdateCatalogue

    _show(await client.update_catalogue(plan_files.read(file, UpdateCatalogue)), as_json)


def _show(snapshot: CatalogueSnapshot, as_json: bool) -> None:
    if as_json:
        return output.json({"tools": snapshot.tools, "templates": snapshot.templates})
    if not (snapshot.tools or snapshot.templates):
        click.echo("The catalogue is empty.", err=True)
    if snapshot.tools:
        rows = (
            (
                each.name,
                each.returns,
                each.replay_safe,
                each.untrusted,
                [f"{claim.verb} {claim.capability} {claim.scope}" for claim in each.authority],
            )
            for each in snapshot.tools
        )
        output.table(("TOOL", "RETURNS", "REPLAY-SAFE", "UNTRUSTED", "AUTHORITY"), rows)
    if snapshot.templates:
        output.table(("TEMPLATE", "SUMMARY"), ((each.id, each.summary) for each in snapshot.templates))
    return None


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
    """Serve an agent the tools for writing plans, over MCP on standard input and output."""
    import asyncio

    from memind_orchestrator.mcp.server import serve

    asyncio.run(serve(tiers, data_dir))
