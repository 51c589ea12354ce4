"""`workers`: list the workers, and release a held workspace."""

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option
from memind_orchestrator.client import Client


@click.group()
def workers() -> None:
    """Show the workers, and release a held workspace."""


@workers.command("list")
@json_option
@with_client()
async def list_workers(client: Client, as_json: bool) -> None:
    """List the workers seen in the last day, and the workspaces that are held."""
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
    output.section(("HELD WORKSPACE", "BY JOB", "SINCE"), holds)
    return output.section(("STORAGE CONFLICT",), [(each.explanation,) for each in fleet.storage_conflicts])


@workers.command()
@click.argument("workspace")
@with_client("admin")
async def release(client: Client, workspace: str) -> None:
    """Free a held workspace. First make sure that the remote agent in it has stopped."""
    holds = [hold for hold in (await client.get_fleet()).held_workspaces if hold.workspace == workspace]
    if not holds:
        raise click.ClickException(
            f"workspace {output.cell(workspace)} is not held. If it has a committed job, that cannot be released:"
            " start a worker that serves the workspace, to apply it"
        )
    for hold in holds:
        await client.release_workspace(workspace, hold.job_id)
        click.echo(f"Released {workspace}, which {hold.job_id} held.")
