"""Prints a run's replay as a timeline."""

import shutil
import textwrap
from collections.abc import Sequence
from itertools import groupby

import click

from memind_orchestrator.cli import output
from memind_orchestrator.wording.events import summarize
from memind_schemas.audit import HandoffExplanation, Replay, TimelineEvent


def show(replay: Replay) -> None:
    if not replay.timeline:
        click.echo("The run had not begun by then.")
        return
    _show_events(replay.timeline)
    if replay.handoff:
        _show_handoff(replay.handoff)
    if replay.run:
        click.echo(f"\nAt position {replay.position}")
        _show_state(replay)
    if replay.erased:
        click.echo("\nThe run has been erased. What remains:")
        _print_wrapped("  ", output.details({"cause": replay.erased.cause, **replay.erased.facts}))


def _show_events(events: Sequence[TimelineEvent]) -> None:
    position_width = max((len(str(event.position)) for event in events), default=0)
    actor_width = max((len(event.actor) for event in events), default=0)
    for day, of_day in groupby(events, lambda event: event.timestamp.date()):
        click.echo(f"{day} (UTC)")
        for event in of_day:
            time = event.timestamp.time().isoformat("milliseconds")
            _print_wrapped(
                f"  {event.position:>{position_width}}  {time}  {event.actor:<{actor_width}}  ",
                f"[{event.step}] {summarize(event)}" if event.step else summarize(event),
            )


def _show_handoff(handoff: HandoffExplanation) -> None:
    outcome = "allowed" if handoff.decision.handoff_allowed else "refused"
    click.echo(f"\nHandoff {outcome} under routing version {handoff.gating.routing_version}")
    for explanation in handoff.gating.explanations:
        _print_wrapped("  closed: ", explanation)
    click.echo("\nThe rules then in force")
    _show_events(handoff.rules)


def _show_state(replay: Replay) -> None:
    run, execution = replay.run, replay.execution
    assert run
    _print_wrapped("  Run         ", f"{run.run_id}: {_status(run.status, run.reason)}")
    if run.validation:
        _print_wrapped("  Validation  ", run.validation.verdict)
    if execution:
        _print_wrapped("  Plan        ", f"{execution.plan_id}: {_status(execution.status, execution.cause)}")
        _print_wrapped("  Digest      ", execution.digest)
        if approval := replay.approval:
            when = f"{output.cell(approval.timestamp)}, position {approval.position}"
            _print_wrapped("  Approved    ", f"by {approval.actor} at {when}")
        _print_wrapped(
            "  Nodes       ", ", ".join(f"{node}: {status}" for node, status in execution.nodes.items())
        )
        for frame in execution.blocked:
            _print_wrapped(
                "  Blocked by  ", f"frame {frame.frame}, {frame.node}: {frame.failure or frame.status}"
            )
        return
    for job in replay.jobs:
        attempt = f", attempt {job.attempt} on {job.worker_id}" if job.attempt else ""
        _print_wrapped("  Job         ", f"{job.job_id}: {_status(job.status, job.reason)}{attempt}")
        for artifact in job.artifacts:
            details = f"{artifact.size} bytes, {artifact.sha256}, from attempt {artifact.attempt}"
            _print_wrapped("  Artifact    ", f"{artifact.name}, {details}")


def _status(status: str, reason: str | None) -> str:
    return f"{status} ({reason})" if reason else status


def _print_wrapped(margin: str, text: str) -> None:
    """Print `text` with a hanging indent, so that wrapped text cannot pose as a line of the timeline."""
    margin = output.printable(margin)
    room = max(shutil.get_terminal_size(fallback=(120, 0)).columns - len(margin), 20)
    lines = textwrap.wrap(output.printable(text), room, break_on_hyphens=False)
    click.echo(margin + f"\n{' ' * len(margin)}".join(lines))
