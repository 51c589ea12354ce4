"""`canary`: whether handoffs succeed as often as Native's runs, and reopening the guard."""

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import DefaultGroup, json_option
from memind_orchestrator.client import Client
from memind_schemas.canary import CanaryVerdict, Comparison, RunFigures

_FIGURES = "SUCCEEDED", "FAILED", "EXCLUDED", "SUCCESS RATE", "P50 MS", "P95 MS", "USD"
_ALL = "(all)"


@click.group(cls=DefaultGroup, default="verdict")
def canary() -> None:
    """Judge handoffs against Native. Without a command, this runs `canary verdict`."""


@canary.command()
@click.option("--executor", help="Judge only this executor.")
@json_option
@with_client()
async def verdict(client: Client, executor: str | None, as_json: bool) -> None:
    """Say whether handoffs succeed as often as Native's runs. Exits 0 only for no_worse."""
    found = await client.canary_verdict(executor)
    if as_json:
        output.json(found)
    else:
        _print(found)
    if found.verdict != "no_worse":
        raise SystemExit(1)


@canary.command()
@click.argument("executor")
@click.option("--reason", required=True, help="What was fixed. It is public, and stays in the log.")
@json_option
@with_client("admin")
async def reopen(client: Client, executor: str, reason: str, as_json: bool) -> None:
    """Reopen handoff to EXECUTOR after the guard has closed it, and start its evidence afresh."""
    known = (await client.canary_verdict(executor)).executors
    if not known:
        raise click.ClickException(f'no handoff to "{executor}" has ended; `canary` lists the executors')
    output.record(
        await client.reopen_guard(executor, expected_epoch=known[0].guard.epoch, reason=reason), as_json
    )


def _print(found: CanaryVerdict) -> None:
    click.echo(f"{found.verdict}: {found.explanation}")
    click.echo(
        f"no_worse means less than {found.margin * 100:g} points below Native's success rate. "
        f"Until Native has samples, a floor of {found.success_floor:.0%} stands in for it."
    )
    for each in found.executors:
        if each.guard.tripped_at:
            click.echo(
                f"The guard closed handoff to {each.executor} at {output.cell(each.guard.tripped_at)}. "
                f"To reopen it, run `canary reopen {each.executor} --reason TEXT`."
            )
    rows: list[tuple[str, str, Comparison]] = []
    for each in found.executors:
        rows += [(each.executor, _ALL, each), *((each.executor, it.task_type, it) for it in each.task_types)]
    output.section(
        ("EXECUTOR", "TASK TYPE", "VERDICT", *_FIGURES, "BASELINE"),
        [(*names, it.verdict, *_figures(it.handoffs), it.baseline.success_rate) for *names, it in rows],
    )
    native = {_ALL: found.native} | {
        it.task_type: it.native for each in found.executors for it in each.task_types
    }
    output.section(
        ("NATIVE", *_FIGURES[:-1]), [(name, *_figures(runs)[:-1]) for name, runs in native.items()]
    )
    output.section(
        ("PROPOSALS", "TASK TYPE", *_FIGURES),
        [(*names, *_figures(it.proposals)) for *names, it in rows if it.proposals != RunFigures()],
    )
    output.section(
        ("EXECUTOR", "TASK TYPE", "REASONS FOR FAILURE"),
        [(*names, output.details(it.handoffs.failure_reasons)) for *names, it in rows if it.handoffs.failed],
    )
    output.section(
        ("EXECUTOR", "SET ASIDE", "FAILED", "RUNS", "EXAMPLE RUNS"),
        [
            (each.executor, f"{it.kind} {it.name}", it.failures, it.runs, it.example_run_ids)
            for each in found.executors
            for it in each.outliers
        ],
    )
    if found.omitted_executors:
        click.echo(f"{found.omitted_executors} more executors are not shown: use --executor", err=True)


def _figures(runs: RunFigures) -> tuple[object, ...]:
    cost = runs.usage and ("unknown" if runs.usage.cost_usd is None else f"{runs.usage.cost_usd:.4f}")
    counts = runs.succeeded, runs.failed, runs.excluded
    return *counts, runs.success_rate, runs.duration_p50_ms, runs.duration_p95_ms, cost
