"""`plans run`, `plans resume`, `plans resolve` and `plans results`."""

from collections.abc import Callable
from typing import Any, BinaryIO, get_args
from uuid import uuid4

import click
from msgspec.structs import replace

from memind_orchestrator.cli import files, output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import Verb, json_option
from memind_orchestrator.client import Client
from memind_schemas.codec import decoder
from memind_schemas.commands import PLAN_RESULTS
from memind_schemas.execution import Authorization, PlanExecution
from memind_schemas.plan.outputs import Output
from memind_schemas.plan.progress import StepReport
from memind_schemas.plan.replies import FrameResult
from memind_schemas.plan.requests import ListPlanResults, Resolution, ResolveCall
from memind_schemas.runs import RunSnapshot, StartRun


def digest_option(meaning: str) -> Callable[[Verb], Verb]:
    return click.option("--digest", type=lambda text: text.strip().lower(), metavar="TEXT", help=meaning)


_wait_option = click.option(
    "--wait/--no-wait", default=True, help="Wait for the run to end or halt.  [default: wait]"
)


@click.command()
@click.argument("plan_id")
@click.option("--user", required=True, help="The id of the user that the run acts for.")
@click.option(
    "--input", "input_file", type=click.File("rb"), help="Its input, in YAML or JSON; - is standard input."
)
@digest_option("Run only if the plan has this digest.")
@click.option("--run-id", help="By default, a new UUID.")
@_wait_option
@json_option
@with_client()
async def run(
    client: Client,
    plan_id: str,
    user: str,
    input_file: BinaryIO | None,
    digest: str | None,
    run_id: str | None,
    wait: bool,
    as_json: bool,
) -> None:
    """Run an approved plan, which can run only once. Exits with 1 if the run is declined, halts or fails."""
    values = files.parse(input_file, dict[str, Any]) if input_file else {}
    if digest is None:
        digest = (await client.get_plan_summary(plan_id)).digest
    if digest is None:
        raise click.ClickException(f"{plan_id} is still editable; it must be frozen and approved first")
    plan = PlanExecution(plan_id, digest, values, user_id=user, authorization=Authorization(granted=True))
    started = await client.start_run(StartRun.of_plan(run_id or str(uuid4()), plan))
    if started.status == "declined" and not started.created:
        click.echo("This run was declined earlier. To ask again, give another --run-id, or none.", err=True)
    await _wait_and_show(client, started, wait, as_json)


@click.command()
@click.argument("run_id")
@_wait_option
@json_option
@with_client()
async def resume(client: Client, run_id: str, wait: bool, as_json: bool) -> None:
    """Resume a halted run. Only what is safe to repeat is tried again."""
    await _wait_and_show(client, await client.resume_run(run_id), wait, as_json)


@click.command()
@click.argument("run_id")
@click.argument("resolution", type=click.Choice(get_args(Resolution), case_sensitive=False))
@click.option("--frame", type=click.IntRange(0), help="Which call, when several block the run.")
@click.option("--reason", default="", help="Kept with the decision.")
@json_option
@with_client("admin")
async def resolve(
    client: Client,
    run_id: str,
    resolution: Resolution,
    frame: int | None,
    reason: str,
    as_json: bool,
) -> None:
    """Retry, skip or fail a call that halted its run.

    First find out what the call did. Afterwards, resume the run.
    """
    blocked = (await client.get_execution(run_id)).blocked
    chosen = [each for each in blocked if frame in (None, each.frame)]
    if len(chosen) != 1:
        frames = ", ".join(
            f"{each.frame} ({output.cell(each.node)}{'' if each.item is None else f', item {each.item}'})"
            for each in blocked
        )
        raise click.ClickException(
            f"choose with --frame among {frames}" if blocked else "no call blocks this run"
        )
    request = ResolveCall(run_id, chosen[0].frame, chosen[0].attempt, resolution, reason)
    output.record(await client.resolve_call(request), as_json)


@click.command()
@click.argument("plan_id")
@click.option("--node", help="Only this node's results, whole, in JSON. Stored ones are downloaded.")
@json_option
@with_client()
async def results(client: Client, plan_id: str, node: str | None, as_json: bool) -> None:
    """Show what a plan's run waits for, and the beginning of each step's result or its error."""
    if as_json or node is not None:
        found = [each async for each in client.plan_results(plan_id) if node in (None, each.node)]
        if not found:
            raise click.ClickException(f"the run has not reached a node named {output.cell(node)}")
        output.json(found if node is None else [await _downloaded(client, each) for each in found])
        return
    page = await client.run_steps((await client.send(PLAN_RESULTS, ListPlanResults(plan_id))).run_id)
    click.echo(output.printable(page.summary))
    while True:
        for step in page.steps:
            _show_step(step)
        if page.next_cursor is None:
            return
        page = await client.run_steps(page.run_id, page.next_cursor)


async def _downloaded(client: Client, result: FrameResult) -> FrameResult:
    if not (result.output and result.output.stored):
        return result
    return replace(
        result, output=decoder(Output).decode(await client.fetch_artifact(result.output.stored.artifact))
    )


def _show_step(step: StepReport) -> None:
    frame = f" (frame {step.frame})" if step.resolutions else ""
    click.echo(f"  {output.cell(step.name)}{frame}: {step.summary}")
    if text := step.error or step.result:
        click.echo(f"      {output.cell(text)}{' …' if step.truncated else ''}")


async def _wait_and_show(client: Client, run: RunSnapshot, wait: bool, as_json: bool) -> None:
    if wait:
        run = await client.wait_for_run(run.run_id)
    if as_json:
        output.json(run)
    else:
        await _show_run(client, run)
    if run.status not in ("waiting", "succeeded"):
        raise SystemExit(1)


async def _show_run(client: Client, run: RunSnapshot) -> None:
    reason = f" ({run.reason})" if run.reason else ""
    click.echo(f"Run {output.cell(run.run_id)}: {run.status}{reason}")
    if run.gating is None:
        return
    for why in run.gating.explanations:
        click.echo(f"  {output.printable(why)}")
    if run.status in ("waiting", "halted") and not run.gating.explanations:
        progress = await client.run_steps(run.run_id)
        click.echo(f"  {output.printable(progress.summary)}")
        for step in progress.blocked:
            _show_step(step)
    workspace = run.gating.workspace
    if any(hold.workspace == workspace for hold in (await client.get_fleet()).held_workspaces):
        click.echo(
            f"  A tool may still be at work in {workspace}. Once none is, run `workers release {workspace}`."
        )


COMMANDS = (run, resume, resolve, results)
