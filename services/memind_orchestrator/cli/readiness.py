"""`readiness`: whether the evidence supports a canary."""

import click
from msgspec import structs

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option
from memind_orchestrator.client import Client


@click.command()
@json_option
@with_client()
async def readiness(client: Client, as_json: bool) -> None:
    """Say whether the evidence supports a canary. Exits 0 only if it does."""
    verdict = await client.canary_readiness()
    if as_json:
        output.json(verdict)
    else:
        wiring = verdict.wiring
        heading = "Ready" if verdict.ready else "Not ready"
        until = f", valid until {output.cell(verdict.valid_until)}" if verdict.ready else ""
        click.echo(f"{heading}: {verdict.recommendation} (at position {verdict.position}{until})")
        checks = [(each.id, each.passed, each.actual, each.required, each.missing) for each in verdict.checks]
        output.section(("CHECK", "PASSED", "ACTUAL", "REQUIRED", "MISSING"), checks)
        output.section(
            ("FAILING", "REMEDY"), [(each.id, each.remedy) for each in verdict.checks if each.remedy]
        )
        output.section(
            ("MODE", "KILL SWITCH", "WIRING REQUESTED", "WIRING EFFECTIVE"),
            [(wiring.mode, wiring.kill_switch, wiring.requested, wiring.effective)],
        )
        output.section(
            ("PORTAL", "HEARD", "SILENT", "SHADOW WIRING", "VALIDATION GATE", "HANDOFF"),
            [structs.astuple(portal) for portal in wiring.portals],
        )
    if not verdict.ready:
        raise SystemExit(1)
