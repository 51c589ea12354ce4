"""A run's replay, laid out for a person."""

from collections.abc import Iterable

import click

from memind_orchestrator.cli import output
from memind_schemas.audit import Handoff, Moment, Replay


def show(replay: Replay) -> None:
    if not replay.timeline:
        click.echo("The run had not begun by then.")
        return
    _moments(replay.timeline)
    if replay.handoff:
        _handoff(replay.handoff)
    if replay.erased:
        facts = output.details({"cause": replay.erased.cause, **replay.erased.facts})
        click.echo(f"\nThe run has been erased. What remains: {output.printable(facts)}")
    for noun, state in (("Run", replay.run), *(("Job", job) for job in replay.jobs)):
        if state:
            click.echo(f"\n{noun} at position {replay.position}")
            output.record(state, as_json=False)


def _handoff(handoff: Handoff) -> None:
    outcome = "allowed" if handoff.decision.handoff_allowed else "refused"
    click.echo(f"\nHandoff {outcome} under routing version {handoff.gating.routing_version}")
    for gate, why in zip(handoff.decision.closed_gates, handoff.gating.explanations, strict=False):
        click.echo(output.printable(f"  {gate} was closed: {why}"))
    _moments(handoff.rules)


def _moments(moments: Iterable[Moment]) -> None:
    output.table(
        ("POSITION", "TIME", "BY", "OF", "EVENT", "DATA"),
        (
            (
                moment.position,
                f"{moment.timestamp:%Y-%m-%d %H:%M:%S.%f}"[:-3] + "Z",
                moment.actor,
                moment.stream.partition("/")[0],
                moment.type,
                f"(erased at {moment.erased_by})" if moment.data is None else output.details(moment.data),
            )
            for moment in moments
        ),
    )
