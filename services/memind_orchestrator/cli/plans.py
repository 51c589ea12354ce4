"""`plans`: write, review and run."""

import signal
from typing import BinaryIO, get_args

import click

from memind_domain.plan.quoting import quote, quote_name
from memind_orchestrator.cli import files, output, plan_runs, prose
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option, paging_options
from memind_orchestrator.client import Client
from memind_schemas.plan.replies import PlanState
from memind_schemas.plan.requests import ClonePlan, CreatePlan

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
@plan_argument
@click.option("--revision", type=click.IntRange(0), help="By default, the latest.")
@click.option("--executed", is_flag=True, help="Add what its run did.")
@click.option("--mermaid", is_flag=True, help="Print its graph, for Mermaid.")
@json_option
@with_client("plan_reader")
async def show(
    client: Client, plan_id: str, revision: int | None, executed: bool, mermaid: bool, as_json: bool
) -> None:
    """Show a plan in prose."""
    if executed:
        if revision is not None or mermaid or as_json:
            raise click.UsageError("--executed takes no other option")
        return prose.show(await client.plan_history(plan_id))
    document = await client.get_plan(plan_id, revision=revision)
    if as_json:
        return output.json(document)
    if mermaid:
        return click.echo(document.mermaid)
    prose.show(document.prose)
    if document.review_reason:
        prose.show(f"\nIts reviewer said: {output.printable(document.review_reason)}")
    return None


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
        return output.json(found)
    for each in found.differences:
        values = {"added": [each.after], "removed": [each.before], "changed": [each.before, each.after]}
        prose.show(
            f"{each.change} {'.'.join(map(quote_name, each.path))}: {' → '.join(map(quote, values[each.change]))}"
        )
    return None if found.differences else click.echo("No difference.", err=True)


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
@plan_runs.digest_option("Approve without a prompt, if the plan has the digest that you read.")
@click.option("--reason", default="", help="Kept with the approval.")
@with_client("reviewer")
async def approve(client: Client, plan_id: str, digest: str | None, reason: str) -> None:
    """Show a plan, and approve exactly what was shown."""
    if (await client.plan_status(plan_id)).state == "editable":
        raise click.ClickException(f"{plan_id} is still editable; its author must freeze it first")
    document = await client.get_plan(plan_id)
    if digest not in (None, document.digest):
        raise click.ClickException("the plan is not the one with this digest; read it again")
    prose.show(document.prose)
    if digest is None:
        await client.close()  # reading may take longer than an idle connection stays open
        signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's handler ignores the prompt
        click.confirm(f"\nApprove digest {document.digest}?", abort=True)
    approved = await client.approve_plan(document, reason)
    assert approved.review is not None
    click.echo(f"Approved by {approved.review.decided_by}.")


@plans.command()
@plan_argument
@click.option("--reason", required=True, help="What its author should change.")
@plan_runs.digest_option("Reject only if the plan has this digest.")
@json_option
@with_client("reviewer")
async def reject(client: Client, plan_id: str, reason: str, digest: str | None, as_json: bool) -> None:
    """Send a plan back to its author."""
    if digest is None:
        digest = (await client.get_plan(plan_id)).digest
    output.record(await client.reject_plan(plan_id, digest, reason), as_json)


@plans.command()
@plan_argument
@json_option
@with_client("admin")
async def delete(client: Client, plan_id: str, as_json: bool) -> None:
    """Erase a plan and its run. The log keeps who approved which digest."""
    output.record(await client.delete_plan(plan_id), as_json)


for command in (plan_runs.run, plan_runs.resume, plan_runs.resolve):
    plans.add_command(command)
