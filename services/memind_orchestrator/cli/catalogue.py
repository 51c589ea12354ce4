"""`catalogue`: the tools and templates that plans may use."""

import fnmatch
from pathlib import Path
from typing import BinaryIO

import click
from msgspec import UNSET
from msgspec.structs import replace

from memind_orchestrator.cli import files, output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import config_option, json_option
from memind_orchestrator.client import Client
from memind_schemas.plan.catalogue import CatalogueSnapshot, Tool, UpdateCatalogue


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
@click.option(
    "--exclude", multiple=True, metavar="PATTERN", help="Skip the tools that match, as in 'fs.move_*'."
)
@json_option
@with_client("admin")
async def import_tools(client: Client, config: Path, exclude: tuple[str, ...], as_json: bool) -> None:
    """Add a worker's tools to the catalogue. This runs its tool modules and MCP servers.

    An MCP server's `tools` table sets what its tools may do, and those that it omits are removed. Without one,
    a tool that is already in the catalogue keeps the authority you granted it; only its sandbox is updated.
    """
    # Imported late, so that the other commands do not load the worker.
    from memind_orchestrator.worker.config import load_config
    from memind_orchestrator.worker.steps.toolbox import open_toolbox

    worker = load_config(config)
    if worker.plans is None:
        raise click.ClickException(f"{worker.file} names no tools; add a [plans] table")
    known = {tool.name: tool for tool in (await client.get_catalogue()).tools}
    async with open_toolbox(worker) as toolbox:
        tools = {tool.definition.name: tool.definition for tool in (*toolbox.from_python, *toolbox.from_mcp)}
    for name in toolbox.undeclared & known.keys():
        tools[name] = replace(known[name], sandbox=tools[name].sandbox)
    skipped: set[str] = set()
    for pattern in exclude:
        if not (matches := fnmatch.filter(tools, pattern)):
            raise click.ClickException(f"--exclude {pattern!r} matches none of {', '.join(tools)}")
        skipped.update(matches)
    request = UpdateCatalogue(
        tuple(tool for name, tool in tools.items() if name not in skipped),
        remove_tools=tuple(name for name in toolbox.left_out if name in known),
    )
    _show(await client.update_catalogue(request), as_json)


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
                _sandbox(each),
                [f"{claim.verb} {claim.capability} {claim.scope}" for claim in each.authority],
            )
            for each in snapshot.tools
        )
        output.table(("TOOL", "RETURNS", "REPLAY-SAFE", "UNTRUSTED", "SANDBOX", "AUTHORITY"), rows)
    if snapshot.templates:
        output.table(("TEMPLATE", "SUMMARY"), ((each.id, each.summary) for each in snapshot.templates))
    return None


def _sandbox(tool: Tool) -> list[str]:
    if tool.sandbox is UNSET:
        return ["none"]
    hosts = ["any host"] if tool.sandbox.network is True else tool.sandbox.network or ()
    return ["workspace", *(["git"] if tool.sandbox.writable_git else []), *hosts]
