"""A run's replay, laid out for a person."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.event_summary import summarize, type_in_words
from memind_schemas.audit import HandoffExplanation, Replay, TimelineEvent
from memind_schemas.jobs import JobSnapshot


def show(replay: Replay) -> None:
    if not replay.timeline:
        click.echo("The run had not begun by then.")
        return
    _moments(replay.timeline, replay.jobs)
    if replay.handoff:
        _handoff(replay.handoff)
    if replay.run:
        click.echo(f"\nAt position {replay.position}")
        _state(replay)
    if replay.erased:
        click.echo("\nThe run has been erased. What remains:")
        _say("  ", output.details({"cause": replay.erased.cause, **replay.erased.facts}))


def _moments(moments: Sequence[TimelineEvent], jobs: Iterable[JobSnapshot] = ()) -> None:
    steps = {job.job_id: step for job in jobs if job.dispatch and (step := job.dispatch.step)}
    nodes = {step.frame: step.node for step in steps.values()}

    def told(moment: TimelineEvent) -> str:
        if moment.data is None:
            return f"{type_in_words(moment.type)} (erased at {moment.erased_by})"
        words = summarize(moment.type, moment.data)
        if step := steps.get(moment.stream.removeprefix("job/")):
            return f"[{step.node}] {words}"
        if (frame := moment.data.get("frame")) is not None:
            return f"[{nodes.get(frame, f'frame {frame}')}] {words}"
        return words

    digits = max((len(str(moment.position)) for moment in moments), default=0)
    letters = max((len(moment.actor) for moment in moments), default=0)
    for day, of_day in groupby(moments, lambda moment: moment.timestamp.date()):
        click.echo(f"{day} (UTC)")
        for moment in of_day:
            time = moment.timestamp.time().isoformat("milliseconds")
            _say(f"  {moment.position:>{digits}}  {time}  {moment.actor:<{letters}}  ", told(moment))


def _handoff(handoff: HandoffExplanation) -> None:
    outcome = "allowed" if handoff.decision.handoff_allowed else "refused"
    click.echo(f"\nHandoff {outcome} under routing version {handoff.gating.routing_version}")
    for explanation in handoff.gating.explanations:
        _say("  closed: ", explanation)
    click.echo("\nThe rules then in force")
    _moments(handoff.rules)


def _state(replay: Replay) -> None:
    run, execution = replay.run, replay.execution
    assert run
    _say("  Run         ", f"{run.run_id}: {_status(run.status, run.reason)}")
    if run.validation:
        _say("  Validation  ", run.validation.verdict)
    if execution:
        _say("  Plan        ", f"{execution.plan_id}: {_status(execution.status, execution.cause)}")
        _say("  Digest      ", execution.digest)
        if approval := replay.approval:
            when = f"{output.cell(approval.timestamp)}, position {approval.position}"
            _say("  Approved    ", f"by {approval.actor} at {when}")
        _say("  Nodes       ", ", ".join(f"{node}: {status}" for node, status in execution.nodes.items()))
        for frame in execution.blocked:
            _say("  Blocked by  ", f"frame {frame.frame}, {frame.node}: {frame.failure or frame.status}")
        return
    for job in replay.jobs:
        attempt = f", attempt {job.attempt} on {job.worker_id}" if job.attempt else ""
        _say("  Job         ", f"{job.job_id}: {_status(job.status, job.reason)}{attempt}")
        for artifact in job.artifacts:
            _say("  Artifact    ", f"{artifact.name}, {artifact.size} bytes, {artifact.sha256}")


def _status(status: str, reason: str | None) -> str:
    return f"{status} ({reason})" if reason else status


def _say(margin: str, text: str) -> None:
    """Long text continues under itself, so none of it can pass for a line of the story."""
    margin = output.printable(margin)
    room = max(shutil.get_terminal_size(fallback=(120, 0)).columns - len(margin), 20)
    lines = textwrap.wrap(output.printable(text), room, break_on_hyphens=False)
    click.echo(margin + f"\n{' ' * len(margin)}".join(lines))
