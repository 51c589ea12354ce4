"""`rollout`: widens the canary step by step, for as long as the evidence allows."""

import re

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import DefaultGroup, json_option, paging_options, reason_option
from memind_orchestrator.cli.routing import show_changes
from memind_orchestrator.client import Client
from memind_schemas.rollout import DEFAULT_MIN_STEP_MS, DEFAULT_STEPS, PAUSED_BY, RolloutSnapshot

_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}


def _parse_steps(context: click.Context, parameter: click.Parameter, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]{1,3}(,[0-9]{1,3})*", text := text.replace(" ", "")):
        raise click.BadParameter("give rising percentages with commas between them, such as 1,5,25,100")
    return tuple(map(int, text.split(",")))


def _parse_duration(context: click.Context, parameter: click.Parameter, text: str) -> int:
    if not (found := re.fullmatch(rf"([0-9]{{1,12}})({'|'.join(_UNITS_MS)})", text)):
        raise click.BadParameter("give a whole number and a unit, such as 90s, 30m, 12h or 2d")
    return int(found[1]) * _UNITS_MS[found[2]]


def _format_duration(ms: int) -> str:
    return next(f"{ms // size}{unit}" for unit, size in _UNITS_MS.items() if ms % size == 0) if ms else "0s"


@click.group(cls=DefaultGroup, default="status")
def rollout() -> None:
    """Widen the canary step by step. Without a command, this runs `rollout status`."""


@rollout.command()
@click.option(
    "--steps",
    default=",".join(map(str, DEFAULT_STEPS)),
    show_default=True,
    callback=_parse_steps,
    metavar="PERCENT,...",
    help="The shares of users, rising.",
)
@click.option(
    "--min-step",
    "min_step_ms",
    default=_format_duration(DEFAULT_MIN_STEP_MS),
    show_default=True,
    callback=_parse_duration,
    metavar="DURATION",
    help="How long each step lasts at least, such as 30m or 12h.",
)
@reason_option
@json_option
@with_client("admin")
async def start(
    client: Client, steps: tuple[int, ...], min_step_ms: int, reason: str | None, as_json: bool
) -> None:
    """Put routing in canary mode at the first step.

    The engine then widens it each time that a step has lasted long enough and its handoffs are `no_worse`.
    """
    before = await client.get_routing()
    started = await client.start_rollout(
        expected_version=before.version, steps=steps, min_step_ms=min_step_ms, reason=reason
    )
    show_changes(before, await client.get_routing(), as_json)
    _show(started, as_json)


@rollout.command()
@json_option
@with_client()
async def status(client: Client, as_json: bool) -> None:
    """Show the latest rollout, its step's evidence, and what it is waiting for."""
    current = await client.rollout_status()
    if as_json:
        return output.json(current)
    _show(current.rollout, as_json)
    if current.evidence:
        output.section(
            ("EXECUTOR", "HANDOFFS IN THIS STEP", "FAILED", "VERDICT"),
            [(each.executor, each.runs, each.failures, each.verdict) for each in current.evidence.executors],
        )
    heading = "NOT MOVING YET, BECAUSE" if current.rollout.state == "running" else "CANNOT RESUME, BECAUSE"
    return output.section((heading,), [(line,) for line in current.waiting_for])


@rollout.command()
@reason_option
@json_option
@with_client("admin")
async def pause(client: Client, reason: str | None, as_json: bool) -> None:
    """Stop widening. Routing stays as it is, so the selected users are still handed off."""
    _show(await client.pause_rollout(reason=reason), as_json)


@rollout.command()
@reason_option
@json_option
@with_client("admin")
async def resume(client: Client, reason: str | None, as_json: bool) -> None:
    """Go on from the percentage that routing has now. The step's time and evidence start afresh."""
    _show(await client.resume_rollout(reason=reason), as_json)


@rollout.command()
@reason_option
@json_option
@with_client("admin")
async def abort(client: Client, reason: str | None, as_json: bool) -> None:
    """End the rollout, and return routing to the mode and percentage that it had before.

    It never widens routing, and an emergency stop stays in force.
    """
    before = await client.get_routing()
    aborted = await client.abort_rollout(reason=reason)
    show_changes(before, await client.get_routing(), as_json)
    _show(aborted, as_json)


@rollout.command()
@paging_options
@json_option
@with_client()
async def history(client: Client, after: int | None, limit: int, as_json: bool) -> None:
    """List every move of every rollout, with its evidence, oldest first."""
    output.events(await client.rollout_events(after=after, limit=limit), as_json)


def _show(current: RolloutSnapshot, as_json: bool) -> None:
    if as_json:
        return output.json(current)
    if current.state == "none":
        return click.echo("No rollout has been started.")
    cause = f" by {PAUSED_BY[current.paused_by]}" if current.paused_by else ""
    click.echo(f"Rollout {current.number} is {current.state}{cause}.")
    rows = [
        ("  steps", [f"{step}%" for step in current.steps]),
        ("  each at least", _format_duration(current.min_step_ms)),
        ("  reached", f"{current.percent}% at {output.cell(current.step_started_at)}"),
    ]
    return output.table((), rows + [("  reason", current.reason)] * bool(current.reason))
