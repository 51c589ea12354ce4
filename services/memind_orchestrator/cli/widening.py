"""What `routing set` asks before it hands more work over than the canary's verdict supports."""

import signal
import sys

import click

from memind_domain.routing import config_of, effects
from memind_orchestrator.cli import output
from memind_orchestrator.client import Client
from memind_schemas.errors import Refusal
from memind_schemas.routing import RoutingSnapshot


async def confirm(client: Client, current: RoutingSnapshot, wanted: RoutingSnapshot, *, ask: bool) -> None:
    """Warn if the change goes against the evidence. With `ask`, at a terminal, also abort unless the user agrees."""
    old, new = config_of(current), config_of(wanted)
    if not effects.widens(old, new):
        return
    try:
        found = await client.canary_verdict(consistency="eventual")
        verdict, explanation = found.verdict, found.explanation
    except Refusal as refusal:
        verdict, explanation = "inconclusive", str(refusal)
    if not (objection := effects.objection(old, new, verdict, explanation)):
        return
    click.echo(output.printable(objection), err=True)
    if ask and sys.stdin.isatty() and sys.stderr.isatty():
        await client.close()  # the answer may take longer than an idle connection stays open
        signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's handler ignores the prompt
        click.confirm("Hand more work over anyway?", abort=True, err=True)
