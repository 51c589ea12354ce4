"""`plans approve`, `plans reject`, `plans withdraw` and `plans reviews`."""

import math
from datetime import datetime

import click

from memind_domain.plan.quoting import quote
from memind_orchestrator.cli import output, prose
from memind_orchestrator.cli.client import confirm, with_client
from memind_orchestrator.cli.options import json_option
from memind_orchestrator.cli.plan_runs import digest_option
from memind_orchestrator.client import Client
from memind_schemas.plan.replies import PastReview
from memind_schemas.plan.requests import MAX_APPROVAL_DAYS


@click.command()
@click.argument("plan_id")
@digest_option("Approve without a prompt, if the plan has the digest that you read.")
@click.option("--reason", default="", help="Kept with the approval.")
@click.option(
    "--expires-in-hours",
    type=click.FloatRange(0, 24 * MAX_APPROVAL_DAYS, min_open=True),
    help="Its run must start within this time. By default, the engine's MAX_APPROVAL_HOURS.",
)
@with_client("reviewer")
async def approve(
    client: Client, plan_id: str, digest: str | None, reason: str, expires_in_hours: float | None
) -> None:
    """Show a plan and its earlier reviews, and approve exactly what was shown."""
    if expires_in_hours and math.isnan(expires_in_hours):
        raise click.BadParameter("give a number", param_hint="--expires-in-hours")
    status = await client.plan_status(plan_id)
    if status.state == "editable":
        raise _not_frozen(plan_id)
    if status.cannot_approve and digest is None:
        raise click.ClickException(output.printable(status.cannot_approve))
    document = await client.get_plan(plan_id)
    if digest not in (None, document.digest):
        raise click.ClickException("the plan is not the one with this digest; read it again")
    prose.show(document.prose)
    await show_reviews(client, plan_id)
    if digest is None:
        unknown = ", with UNKNOWN EFFECTS" if document.unknown_effects else ""
        await confirm(client, f"\nApprove digest {document.digest}{unknown}?")
    expires_in_ms = math.ceil(expires_in_hours * 3_600_000) if expires_in_hours else None
    review = (await client.approve_plan(document, reason, expires_in_ms=expires_in_ms)).review
    assert review is not None
    click.echo(f"Approved by {review.decided_by}{_until(review.expires_at)}.")


@click.command()
@click.argument("plan_id")
@click.option("--reason", required=True, help="What its author should change.")
@digest_option("Reject only if the plan has this digest.")
@json_option
@with_client("reviewer")
async def reject(client: Client, plan_id: str, reason: str, digest: str | None, as_json: bool) -> None:
    """Send a plan back to its author."""
    output.record(await client.reject_plan(plan_id, await _digest(client, plan_id, digest), reason), as_json)


@click.command()
@click.argument("plan_id")
@click.option("--reason", required=True, help="Kept with the withdrawal.")
@digest_option("Withdraw only if the plan has this digest.")
@json_option
@with_client("reviewer")
async def withdraw(client: Client, plan_id: str, reason: str, digest: str | None, as_json: bool) -> None:
    """Take back a plan's approval. If its run is under way, that is cancelled."""
    plan = await client.withdraw_approval(plan_id, await _digest(client, plan_id, digest), reason)
    if as_json:
        output.json(plan)
    elif plan.run_id:
        click.echo(f"Withdrawn. Run {output.cell(plan.run_id)} starts no more steps, and is being cancelled.")
    else:
        click.echo(f"Withdrawn. {plan_id} awaits review again.")


@click.command()
@click.argument("plan_id")
@json_option
@with_client("plan_reader")
async def reviews(client: Client, plan_id: str, as_json: bool) -> None:
    """Show a plan's reviews, newest first, with their reasons and what changed after each."""
    if as_json:
        output.json({"reviews": [each async for each in client.plan_reviews(plan_id)]})
    elif not await show_reviews(client, plan_id):
        click.echo("No reviews.", err=True)


async def show_reviews(client: Client, plan_id: str) -> bool:
    """Print a plan's reviews, and return whether it has any."""
    found = [each async for each in client.plan_reviews(plan_id)]
    for each in found:
        prose.show(_describe(each))
    return bool(found)


def _describe(past: PastReview) -> str:
    review = past.review
    decision = "approval withdrawn" if review.disposition == "withdrawn" else review.disposition
    lines = [
        f"\nRevision {past.revision}: {decision} "
        f"by {review.decided_by} at {output.cell(review.decided_at)}{_until(review.expires_at)}"
    ]
    if past.reason:
        lines.append(f"   Reason: {quote(past.reason)}")
    lines.append("   After that:" if past.changes else "   Nothing changed after that.")
    return "\n".join([*lines, *(f"      {change}" for change in past.changes)])


def _until(expires_at: datetime | None) -> str:
    return f", until {output.cell(expires_at)}" if expires_at else ""


async def _digest(client: Client, plan_id: str, given: str | None) -> str:
    """The digest that was given, even an empty one. Else the one that is frozen, or that was just rejected."""
    if given is not None:
        return given
    status = await client.plan_status(plan_id)
    if digest := status.digest or (status.review and status.review.digest):
        return digest
    raise _not_frozen(plan_id)


def _not_frozen(plan_id: str) -> click.ClickException:
    return click.ClickException(f"{plan_id} is still editable; its author must freeze it first")


COMMANDS = (approve, reject, withdraw, reviews)
