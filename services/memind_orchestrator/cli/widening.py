"""What `routing set` asks before it hands more work over than the canary's verdict supports."""

import signal
import sys

import click

from memind_domain.routing import allows_handoff, config_of
from memind_orchestrator.cli import output
from memind_orchestrator.client import Client
from memind_schemas.errors import Refusal
from memind_schemas.routing import RoutingSnapshot


async def confirm(client: Client, current: RoutingSnapshot, wanted: RoutingSnapshot, *, ask: bool) -> None:
    """Warn if the change goes against the evidence. With `ask`, at a terminal, also abort unless the user agrees."""
    if not widens(current, wanted):
        return
    try:
        found = await client.canary_verdict(consistency="eventual")
        verdict, explanation = found.verdict, found.explanation
    except Refusal as refusal:
        verdict, explanation = "inconclusive", str(refusal)
    if verdict == "no_worse" or (verdict == "inconclusive" and not needs_evidence(current, wanted)):
        return
    click.echo(f"The canary's verdict is {verdict} ({output.printable(explanation)}).", err=True)
    if ask and sys.stdin.isatty() and sys.stderr.isatty():
        await client.close()  # the answer may take longer than an idle connection stays open
        signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's handler ignores the prompt
        click.confirm("Hand more work over anyway?", abort=True, err=True)


def widens(current: RoutingSnapshot, wanted: RoutingSnapshot) -> bool:
    """Whether some task would be handed over that is not now."""
    old, new = config_of(current), config_of(wanted)
    if not allows_handoff(new):
        return False
    if not allows_handoff(old) or new.workflows - old.workflows:
        return True
    return _share(wanted) > _share(current) or (_share(current) < 100 and bool(new.users - old.users))


def needs_evidence(current: RoutingSnapshot, wanted: RoutingSnapshot) -> bool:
    """A canary must begin before it can have evidence. Raising its percentage, or selecting everybody, need not."""
    return _share(wanted) > _share(current) and (_share(current) > 0 or _share(wanted) == 100)


def _share(routing: RoutingSnapshot) -> int:
    """The percentage of users that the mode selects for handoff."""
    return {"active": 100, "canary": routing.rollout_percent}.get(routing.mode, 0)
