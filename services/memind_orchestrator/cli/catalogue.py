"""`catalogue`: the tools and templates that plans may use."""

from pathlib import Path
from typing import BinaryIO

import click

from memind_orchestrator.cli import files, output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import config_option, json_option
from memind_orchestrator.client import Client
from memind_orchestrator.worker.config import load_config
from memind_orchestrator.worker.steps.toolbox import open_toolbox
from memind_schemas.plan.catalogue import CatalogueSnapshot, UpdateCatalogue


@click.group()
def catalogue() -> None:
    """Manage the tools and templates that plans may use."""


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
    """Add a worker's tools to the catalogue. This runs its tool modules and MCP servers.

    An MCP server's tool that is already in the catalogue is left unchanged, including the authority you granted it.
    """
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
    _show(await client.update_catalogue(files.parse(file, UpdateCatalogue)), as_json)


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
