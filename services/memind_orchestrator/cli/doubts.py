"""`doubts`: the runs that may have run in a part of the log that a restore lost."""

from typing import get_args

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import DefaultGroup, json_option, paging_options
from memind_orchestrator.client import Client
from memind_schemas.routing import RESTORE_CAUSES
from memind_schemas.runs import DoubtResolution, RunSnapshot

_reason_option = click.option("--reason", required=True, help="What you checked. It is kept in the log.")


@click.group(cls=DefaultGroup, default="list")
def doubts() -> None:
    """List and resolve the runs in doubt after a restore. Without a command, this runs `doubts list`."""


@doubts.command("list")
@paging_options
@json_option
@with_client()
async def list_doubts(client: Client, after: int | None, limit: int, as_json: bool) -> None:
    """List the runs in doubt, oldest first."""
    page = await client.runs_in_doubt(after=after, limit=limit)
    if as_json:
        return output.json(page)
    if restore := page.restore:
        click.echo(f"Execution is stopped, because the log went back: {RESTORE_CAUSES[restore.cause]}.")
        click.echo(f"Its last surviving event is from: {output.cell(restore.last_event_at)}")
    if page.runs:
        rows = [await _row(client, run) for run in page.runs]
        output.section(("RUN", "TENANT", "WORKSPACE", "CREATED", "IN THE LOG"), rows)
        output.more(page.next_cursor)
        click.echo("\nCheck Portal and each workspace, then: memind-orchestrator doubts resolve")
    else:
        click.echo("No run is listed as in doubt.")
    if restore:
        click.echo("Repeat any erasure or revocation since that event, unless `restore` said that it did.")
        click.echo("Runs that began later are listed once Portal asks for them.")
        click.echo("When Portal has no more to ask: memind-orchestrator doubts finish")
    return None


@doubts.command()
@click.argument("run_ids", nargs=-1, required=True)
@click.option(
    "--as",
    "resolution",
    required=True,
    type=click.Choice(get_args(DoubtResolution), case_sensitive=False),
    help="After succeeded or failed, Native does not run it. Use native or resume only if it had no effect.",
)
@_reason_option
@json_option
@with_client("admin")
async def resolve(
    client: Client, run_ids: tuple[str, ...], resolution: DoubtResolution, reason: str, as_json: bool
) -> None:
    """Record the outcome of runs in doubt. It stops at the first that is refused."""
    for run_id in run_ids:
        run = await client.resolve_doubt(run_id, resolution, reason)
        if as_json:
            output.json(run)
        else:
            native = ", and Native may run it" if run.native_may_run else ""
            click.echo(f"{output.printable(run_id)}: {run.status}{native}")


@doubts.command()
@_reason_option
@click.option("--keep-in-doubt", is_flag=True, help="Finish although some runs are still in doubt.")
@click.option(
    "--keep-approvals", is_flag=True, help="No approved plan ran, or lost its approval, in the lost part."
)
@json_option
@with_client("admin")
async def finish(
    client: Client, reason: str, keep_in_doubt: bool, keep_approvals: bool, as_json: bool
) -> None:
    """Finish the restore. From then on, a run that the log lacks counts as never run."""
    reply = await client.finish_restore(reason, keep_in_doubt=keep_in_doubt, keep_approvals=keep_approvals)
    if as_json:
        return output.json(reply)
    click.echo(f"The restore is finished. Runs still in doubt: {reply.runs_in_doubt}.")
    return click.echo("Check routing and the gates, then resume: memind-orchestrator routing set --execution")


async def _row(client: Client, run: RunSnapshot) -> tuple[object, ...]:
    if run.gating is None:
        return run.run_id, None, None, None, "nothing: Portal asked for it"
    known = f"plan run, {run.status}"
    if run.job_id:
        job = await client.get_job(run.job_id)
        known = f"job {'committed' if job.committed else job.status}"
    return run.run_id, run.gating.tenant_id, run.gating.workspace, run.created_at, known
