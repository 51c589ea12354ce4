"""`plans`: write, review and run."""

from typing import BinaryIO, get_args

import click

from memind_domain.plan.views.diff import describe_difference
from memind_orchestrator.cli import files, output, plan_reviews, plan_runs, prose
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option, paging_options
from memind_orchestrator.client import Client
from memind_schemas.plan.replies import PlanState
from memind_schemas.plan.requests import ClonePlan, CreatePlan
from memind_schemas.plan.search import FindPlanBriefs, ProgressFilter

_COLUMNS = {"PLAN": "plan_id", "STATE": "state", "DIGEST": "digest"}

plan_argument = click.argument("plan_id")


@click.group()
def plans() -> None:
    """Write, review and run plans."""


@plans.command()
@click.argument("file", type=click.File("rb"))
@json_option
@with_client("agent")
async def create(client: Client, file: BinaryIO, as_json: bool) -> None:
    """Create the plan in a YAML or JSON file; - is standard input."""
    output.record(await client.create_plan(files.parse(file, CreatePlan)), as_json)


@plans.command()
@plan_argument
@click.argument("new_id")
@click.option("--revision", type=click.IntRange(0), help="By default, the latest.")
@json_option
@with_client("agent")
async def clone(client: Client, plan_id: str, new_id: str, revision: int | None, as_json: bool) -> None:
    """Copy a plan to a new, editable plan."""
    output.record(await client.clone_plan(ClonePlan(new_id, plan_id, revision)), as_json)


@plans.command("list")
@click.option("--state", type=click.Choice(get_args(PlanState), case_sensitive=False))
@paging_options
@json_option
@with_client("plan_lister")
async def list_plans(
    client: Client, state: PlanState | None, after: int | None, limit: int, as_json: bool
) -> None:
    """List plans, newest first."""
    page = await client.list_plans(state=state, after=after, limit=limit)
    output.page(page, page.plans, _COLUMNS, as_json, nothing="No plans.")


@plans.command()
@click.argument("text", required=False)
@click.option("--progress", type=click.Choice(get_args(ProgressFilter), case_sensitive=False))
@paging_options
@json_option
@with_client("plan_reader")
async def find(
    client: Client,
    text: str | None,
    progress: ProgressFilter | None,
    after: int | None,
    limit: int,
    as_json: bool,
) -> None:
    """Find plans by progress, and by text in their id, request, tenant or workspace. Newest first."""
    page = await client.find_plans(FindPlanBriefs(progress, text or None, after=after, limit=limit))
    if as_json:
        return output.json(page)
    rows = [
        (each.plan.plan_id, each.progress, each.plan.updated_at, brief.target.workspace, brief.request)
        for each in page.plans
        if (brief := each.brief)
    ]
    if rows:
        output.table(("PLAN", "PROGRESS", "CHANGED", "WORKSPACE", "REQUEST"), rows)
    else:
        click.echo("None among the plans searched so far." if page.next_cursor else "No plans.", err=True)
    return output.more(page.next_cursor)


@plans.command()
@plan_argument
@click.option("--revision", type=click.IntRange(0), help="By default, the latest.")
@click.option("--executed", is_flag=True, help="Add what its run did.")
@click.option("--mermaid", is_flag=True, help="Print its graph, for Mermaid.")
@json_option
@with_client("plan_reader")
async def show(
    client: Client, plan_id: str, revision: int | None, executed: bool, mermaid: bool, as_json: bool
) -> None:
    """Show a plan in prose, and its reviews."""
    if executed:
        if revision is not None or mermaid or as_json:
            raise click.UsageError("--executed takes no other option")
        prose.show(await client.plan_history(plan_id))
        return
    document = await client.get_plan(plan_id, revision=revision)
    if as_json:
        output.json(document)
    elif mermaid:
        click.echo(document.mermaid)
    else:
        prose.show(document.prose)
        await plan_reviews.show_reviews(client, plan_id)


@plans.command()
@plan_argument
@json_option
@with_client("plan_reader")
async def status(client: Client, plan_id: str, as_json: bool) -> None:
    """Show a plan's state, and the progress of its run."""
    output.record(await client.plan_status(plan_id), as_json)


@plans.command()
@plan_argument
@click.argument("from_revision", type=click.IntRange(0))
@click.argument("to_revision", type=click.IntRange(0), required=False)
@json_option
@with_client("plan_reader")
async def diff(
    client: Client, plan_id: str, from_revision: int, to_revision: int | None, as_json: bool
) -> None:
    """Show the net change between two revisions. The second is by default the latest."""
    found = await client.diff_plan(plan_id, from_revision, to_revision)
    if as_json:
        output.json(found)
    elif found.differences:
        prose.show("\n".join(map(describe_difference, found.differences)))
    else:
        click.echo("No difference.", err=True)


@plans.command()
@plan_argument
@json_option
@with_client("agent")
async def freeze(client: Client, plan_id: str, as_json: bool) -> None:
    """Submit a plan for review. With errors it stays editable, and the exit status is 1."""
    checked = await client.freeze_plan(plan_id)
    if as_json:
        output.json(checked)
    else:
        for issue in checked.issues:
            place = f" at {at}" if (at := issue.node or issue.edge) else ""
            click.echo(output.printable(f"{issue.severity} {issue.code}{place}: {issue.message}"))
        click.echo(
            f"{plan_id} is {checked.state}" + (f", with digest {checked.digest}." if checked.digest else ".")
        )
    if checked.state == "editable":
        raise SystemExit(1)


@plans.command()
@plan_argument
@json_option
@with_client("agent")
async def unfreeze(client: Client, plan_id: str, as_json: bool) -> None:
    """Make a plan editable again, which drops its approval."""
    output.record(await client.unfreeze_plan(plan_id, (await client.get_plan(plan_id)).digest), as_json)


@plans.command()
@plan_argument
@json_option
@with_client("admin")
async def delete(client: Client, plan_id: str, as_json: bool) -> None:
    """Erase a plan and its run. The log keeps who approved which digest."""
    output.record(await client.delete_plan(plan_id), as_json)


for command in (*plan_reviews.COMMANDS, *plan_runs.COMMANDS):
    plans.add_command(command)
