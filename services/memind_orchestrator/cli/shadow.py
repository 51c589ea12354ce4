"""`shadow`: the evidence from Portal."""

import re
from typing import Any

import click
from msgspec import structs

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import DefaultGroup, Verb, json_option, paging_options
from memind_orchestrator.client import Client
from memind_schemas.metrics import CanaryEngineStats, CanaryUsage, CanaryVersionStats, Outcomes, WindowMetrics

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_OUTCOMES = "TOTAL", "COMPLETED", "FAILED", "SKIPPED", "SUCCESS RATE"
_REFUSED = {
    "POSITION": "position",
    "REFUSED": "refused_at",
    "EVENT": "event_id",
    "MENDED": "mended",
    "ACKNOWLEDGED": "acknowledged",
    "CAUSE": "cause",
}


def _seconds(ctx: click.Context, parameter: click.Parameter, text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9}) *([smhd]?)", text.strip().lower())
    if not found or not int(found[1]):
        raise click.BadParameter("give a length of time, such as 90s, 15m, 24h or 7d")
    return int(found[1]) * _UNITS[found[2]]


def _window_options(verb: Verb) -> Verb:
    window = click.option(
        "--window",
        "window_seconds",
        default="24h",
        show_default=True,
        callback=_seconds,
        help="How far back, up to 30d.",
    )
    return window(click.option("--task-type", help="Only this type of task.")(json_option(verb)))


@click.group(cls=DefaultGroup, default="metrics")
def shadow() -> None:
    """Show the evidence from Portal. Without a command, this runs `shadow metrics`."""


@shadow.command()
@_window_options
@click.option("--series", is_flag=True, help="Add the time series.")
@with_client()
async def metrics(client: Client, as_json: bool, series: bool, **window: Any) -> None:
    """Show the outcomes and latencies of shadow observations."""
    stats = await client.shadow_metrics(**window)
    if as_json:
        return output.json(stats)
    _summary(stats, "error_codes", "task_types", "step_seconds", "series")
    output.section(("TASK TYPE", *_OUTCOMES), [_outcomes(*each) for each in stats.task_types.items()])
    output.section(("ERROR CODE", "RUNS"), list(stats.error_codes.items()))
    return output.section(
        ("FROM", *_OUTCOMES), [_outcomes(point.start, point) for point in stats.series if series]
    )


@shadow.command("dry-run")
@_window_options
@with_client()
async def dry_run(client: Client, as_json: bool, **window: Any) -> None:
    """Show Portal's routing decisions, including the runs that it would have handed off."""
    stats = await client.dry_run_metrics(**window)
    if as_json:
        return output.json(stats)
    _summary(stats, "reasons", "modes", "task_types")
    output.section(("REASON", "DECISIONS"), list(stats.reasons.items()))
    output.section(("MODE", "DECISIONS"), list(stats.modes.items()))
    return output.section(("TASK TYPE", "DECISIONS"), list(stats.task_types.items()))


@shadow.command()
@_window_options
@with_client()
async def canary(client: Client, as_json: bool, **window: Any) -> None:
    """Compare handed-off runs with Native runs, for each routing version."""
    stats = await client.canary_metrics(**window)
    if as_json:
        return output.json(stats)
    if not stats.versions:
        return click.echo("No run ended in this window.", err=True)
    groups = [(each.routing_version, *group) for each in stats.versions for group in _groups(each).items()]
    output.table(
        (
            "VERSION",
            "ENGINE",
            "RUNS",
            "FAILED",
            "CANCELLED",
            "SUCCESS RATE",
            "95% INTERVAL",
            "P50 MS",
            "P95 MS",
        ),
        ((version, name, *_engine(runs)) for version, name, runs in groups),
    )
    output.section(
        ("VERSION", "ENGINE", "METERED RUNS", "INPUT TOKENS", "OUTPUT TOKENS", "USD"),
        [(version, name, *_usage(runs.usage)) for version, name, runs in groups if runs.usage],
    )
    fallbacks = [
        (each.routing_version, each.fallbacks, output.details(each.fallback_reasons))
        for each in stats.versions
        if each.fallbacks
    ]
    output.section(("VERSION", "FALLBACKS", "REASONS"), fallbacks)
    declined = [
        (
            each.routing_version,
            each.declined,
            output.details(each.decline_reasons),
            output.details(each.closed_gates),
        )
        for each in stats.versions
        if each.declined
    ]
    return output.section(("VERSION", "DECLINED", "REASONS", "CLOSED GATES"), declined)


@shadow.command()
@paging_options
@json_option
@with_client()
async def refused(client: Client, after: int | None, limit: int, as_json: bool) -> None:
    """List the Portal events that were refused, newest first."""
    page = await client.refused_events(after=after, limit=limit)
    output.page(page, page.events, _REFUSED, as_json, nothing="No event was refused.")


@shadow.command()
@click.argument("position", type=click.IntRange(0))
@json_option
@with_client("admin")
async def acknowledge(client: Client, position: int, as_json: bool) -> None:
    """Accept the holes in the evidence up to POSITION, which `readiness` prints."""
    output.record(await client.acknowledge_evidence(through=position), as_json)


def _summary(stats: WindowMetrics, *shown_separately: str) -> None:
    left_out = {"evaluated_at", "window_seconds", "position", "revision", *shown_separately}
    fields = (field for field in structs.fields(stats) if field.name not in left_out)
    output.record({field.encode_name: getattr(stats, field.name) for field in fields}, as_json=False)


def _outcomes(name: object, each: Outcomes) -> tuple[object, ...]:
    return name, each.total, each.completed, each.failed, each.skipped, each.success_rate


def _groups(stats: CanaryVersionStats) -> dict[str, CanaryEngineStats]:
    extra = {"orchestrator (proposals)": stats.proposals, "native (rescues)": stats.rescues}
    shown = {name: runs for name, runs in extra.items() if runs.total}
    return {"orchestrator": stats.orchestrator, "native": stats.native, **shown}


def _usage(usage: CanaryUsage) -> tuple[object, ...]:
    cost = f"{usage.known_cost_usd:.4f}"
    if usage.unpriced_runs == usage.metered_runs:
        cost = "unknown"
    elif usage.unpriced_runs:
        cost = f"at least {cost} ({usage.unpriced_runs} unpriced)"
    return usage.metered_runs, usage.input_tokens, usage.output_tokens, cost


def _engine(each: CanaryEngineStats) -> tuple[object, ...]:
    interval = " to ".join(map(output.cell, each.success_rate_interval or ()))
    counts = each.total, each.failed, each.cancelled
    return *counts, each.success_rate, interval, each.duration_p50_ms, each.duration_p95_ms
