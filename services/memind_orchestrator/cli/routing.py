"""`routing` and `stop`: which runs are handed off, and the emergency stop."""

import sys
from contextlib import suppress
from typing import Any, get_args

import click
from msgspec.structs import asdict, astuple, replace

from memind_domain.routing import config_of, effects
from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import confirm, with_client
from memind_orchestrator.cli.options import DefaultGroup, json_option, paging_options, reason_option
from memind_orchestrator.client import Client
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal
from memind_schemas.routing import Mode, RoutingSnapshot, SetRouting

_LABELS = {
    "mode": "mode",
    "workflow_allowlist": "workflows",
    "user_allowlist": "users",
    "rollout_percent": "percent",
    "execution_enabled": "execution",
    "stopped": "emergency stop",
}

_expected_version_option = click.option(
    "--expected-version", type=click.IntRange(0), help="Change nothing unless routing is at this version."
)


@click.group(cls=DefaultGroup, default="show")
def routing() -> None:
    """Show and change which runs are observed or handed off. Without a command, this runs `routing show`."""


@routing.command()
@json_option
@with_client()
async def show(client: Client, as_json: bool) -> None:
    """Show the requested routing, and separately what each Portal reports that it does."""
    current = await client.get_routing()
    if as_json:
        return output.json(current)
    click.echo(f"Requested (version {current.version})")
    output.table((), [(f"  {label}", _format_field(current, name)) for name, label in _LABELS.items()])
    click.echo("\nEffective")
    try:
        wiring = (await client.canary_readiness()).wiring
    except Refusal as refusal:
        return click.echo(f"  not known ({output.printable(str(refusal))})")
    output.table((), [("  kill switch", current.kill_switch), ("  shadow wiring", wiring.effective)])
    if not wiring.portals:
        return click.echo(
            "  No Portal has reported. Set MEMIND_ORCHESTRATOR_SHADOW_OBSERVATION_ENABLED=1 in it."
        )
    if wiring.unlisted_portals:
        click.echo(f"  {wiring.unlisted_portals} more Portals are not listed.")
    click.echo()
    return output.table(
        ("PORTAL", "HEARD", "SILENT", "SHADOW", "VALIDATION GATE", "HANDOFF"),
        map(astuple, wiring.portals),
    )


@routing.command("set")
@click.option("--mode", type=click.Choice(get_args(Mode), case_sensitive=False))
@click.option(
    "--percent", "rollout_percent", type=click.IntRange(0, 100), help="The share of users in a canary."
)
@click.option(
    "--workflow", "workflows", multiple=True, help="Replace the workflow allowlist. May be repeated."
)
@click.option("--add-user", multiple=True, metavar="ID", help="Put a user in the canary. May be repeated.")
@click.option("--remove-user", multiple=True, metavar="ID")
@click.option("--clear-users", is_flag=True, help="Empty the user allowlist, before any --add-user.")
@click.option(
    "--execution/--no-execution", "execution_enabled", default=None, help="The admin switch for real handoff."
)
@_expected_version_option
@click.option("--dry-run", is_flag=True, help="Show the change, and do not make it.")
@click.option("--yes", is_flag=True, help="Do not ask before widening against the canary's verdict.")
@reason_option
@json_option
@with_client("admin")
async def set_routing(
    client: Client,
    workflows: tuple[str, ...],
    add_user: tuple[str, ...],
    remove_user: tuple[str, ...],
    clear_users: bool,
    expected_version: int | None,
    dry_run: bool,
    yes: bool,
    reason: str | None,
    as_json: bool,
    **scalars: Any,
) -> None:
    """Change only the options that are given. This also ends an emergency stop, and pauses a rollout.

    At a terminal, it asks before it hands more work over than the canary's verdict supports.
    """
    changes = {name: value for name, value in scalars.items() if value is not None}
    if not (changes or workflows or add_user or remove_user or clear_users):
        raise click.UsageError("say what to change, such as --mode shadow")
    current = await _current(client, expected_version)
    if workflows:
        changes["workflow_allowlist"] = tuple(sorted({name.strip() for name in workflows}))
    users = set() if clear_users else set(current.user_allowlist)
    if unlisted := {user.strip() for user in remove_user} - set(current.user_allowlist):
        click.echo(f"Not in the allowlist: {output.cell(sorted(unlisted))}", err=True)
    users = (users | {user.strip() for user in add_user}) - {user.strip() for user in remove_user}
    wanted = replace(current, **changes, user_allowlist=tuple(sorted(users)), stopped=False)

    kept = {name: value for name, value in asdict(wanted).items() if name in SetRouting.__struct_fields__}
    request = decode(encode(SetRouting(current.version, **kept, reason=reason)), SetRouting)
    show_changes(current, wanted, as_json)
    await _check_widening(client, current, wanted, ask=not (yes or dry_run))
    if wanted == current or dry_run:
        click.echo(f"Nothing was changed: routing is at version {current.version}.", err=as_json)
        return output.json(wanted) if as_json else None
    return await _show_version(client, await client.set_routing(request), as_json)


@routing.command()
@paging_options
@json_option
@with_client()
async def history(client: Client, after: int | None, limit: int, as_json: bool) -> None:
    """List every change to routing and to the gate settings, oldest first."""
    output.events(await client.routing_events(after=after, limit=limit), as_json)


@routing.command()
@click.argument("version", type=click.IntRange(0))
@_expected_version_option
@reason_option
@json_option
@with_client("admin")
async def rollback(
    client: Client, version: int, expected_version: int | None, reason: str | None, as_json: bool
) -> None:
    """Restore an earlier VERSION of routing, as a new version. Version 0 is `off`."""
    current = await _current(client, expected_version)
    restored = await client.roll_back_routing(
        expected_version=current.version, to_version=version, reason=reason
    )
    show_changes(current, restored, as_json)
    await _show_version(client, restored, as_json)


@click.command()
@click.option("--cancel-running", is_flag=True, help="Also cancel the runs that have started.")
@reason_option
@json_option
@with_client("admin")
async def stop(client: Client, cancel_running: bool, reason: str | None, as_json: bool) -> None:
    """Emergency stop: return every run that has not started to Native.

    The services stay up. To resume, use `routing set --execution` or `routing rollback`.
    """
    stopped = await client.stop_execution(cancel_running=cancel_running, reason=reason)
    if as_json:
        return output.json(stopped)
    running = "are being cancelled" if cancel_running else "go on, unless you add --cancel-running"
    click.echo(
        f"Execution is stopped, at routing version {stopped.version}. Runs that have started {running}."
    )
    return click.echo("To resume: memind-orchestrator routing set --execution")


async def _current(client: Client, expected: int | None) -> RoutingSnapshot:
    current = await client.get_routing()
    if expected not in (None, current.version):
        raise Refusal("version_conflict", f"--expected-version: routing is at version {current.version}")
    return current


def _format_field(snapshot: RoutingSnapshot, name: str) -> str:
    value = getattr(snapshot, name)
    return f"{len(value)} listed" if name == "user_allowlist" else output.cell(value)


def show_changes(before: RoutingSnapshot, after: RoutingSnapshot, as_json: bool) -> None:
    for name, label in _LABELS.items():
        old, new = getattr(before, name), getattr(after, name)
        if old != new:
            moves = f" (+{len({*new} - {*old})} -{len({*old} - {*new})})" if name == "user_allowlist" else ""
            click.echo(
                f"{label}: {_format_field(before, name)} -> {_format_field(after, name)}{moves}", err=as_json
            )


async def _show_version(client: Client, snapshot: RoutingSnapshot, as_json: bool) -> None:
    with suppress(Refusal):  # the change has been made, so it must not look like a failure
        if (rollout := (await client.rollout_status(consistency="eventual")).rollout).state == "paused":
            click.echo(f"Rollout {rollout.number} is paused, until `rollout resume`.", err=True)
    if snapshot.kill_switch:
        click.echo("An engine's kill switch is on, so every run stays Native regardless.", err=True)
    if as_json:
        output.json(snapshot)
    else:
        click.echo(f"Routing is at version {snapshot.version}.")


async def _check_widening(
    client: Client, current: RoutingSnapshot, wanted: RoutingSnapshot, *, ask: bool
) -> None:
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
        await confirm(client, "Hand more work over anyway?", err=True)
