"""`worker` runs one; `workers` shows them all, and releases a held workspace."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.options import data_dir_option, json_option, with_client

if TYPE_CHECKING:
    from memind_orchestrator.client import Client


config_option = click.option(
    "--config",
    "-c",
    type=click.Path(dir_okay=False, path_type=Path),
    default="worker.toml",
    show_default=True,
    help="The worker's file.",
)


@click.command()
@config_option
@data_dir_option
def worker(config: Path, data_dir: Path | None) -> None:
    """Run a worker. SIGTERM or Ctrl-C lets its jobs finish, and a second one stops them."""
    from memind_orchestrator.runtime import process
    from memind_orchestrator.worker.service import serve

    process.run("worker", partial(serve, config, data_dir))


@click.group()
def workers() -> None:
    """Show the workers, and release a held workspace."""


@workers.command("list")
@json_option
@with_client()
async def list_workers(client: Client, as_json: bool) -> None:
    """List the workers heard from in the last day, and the workspaces that are held."""
    fleet = await client.get_fleet()
    if as_json:
        return output.json(fleet)
    rows = [
        (each.worker_id, each.healthy, each.executors, len(each.jobs), each.last_seen_at)
        for each in fleet.workers
    ]
    if rows:
        output.table(("WORKER", "HEALTHY", "EXECUTORS", "JOBS", "LAST SEEN"), rows)
    else:
        click.echo("No workers.", err=True)
    holds = [(hold.workspace, hold.job_id, hold.since) for hold in fleet.held_workspaces]
    return output.section(("HELD WORKSPACE", "BY JOB", "SINCE"), holds)


@workers.command()
@click.argument("workspace")
@with_client("admin")
async def release(client: Client, workspace: str) -> None:
    """Free a held workspace. First make sure that the remote agent in it has stopped."""
    holds = [hold for hold in (await client.get_fleet()).held_workspaces if hold.workspace == workspace]
    if not holds:
        raise click.ClickException(f"workspace {output.cell(workspace)} is not held")
    for hold in holds:
        await client.release_workspace(workspace, hold.job_id)
        click.echo(f"Released {workspace}, which {hold.job_id} held.")
