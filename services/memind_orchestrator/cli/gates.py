"""`gates`: the allowlists and limits in force, and their history."""

from collections.abc import Callable
from typing import Any

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import DefaultGroup, Verb, json_option
from memind_orchestrator.client import Client
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal
from memind_schemas.gates import LIMIT_DESCRIPTIONS, GateSettings, GatesSnapshot, SetGates
from memind_schemas.reads import GET_STATUS
from memind_schemas.status import GetStatus

_LISTS = {
    "executor": "executors",
    "tenant": "allowed_tenants",
    "user": "allowed_users",
    "workspace": "allowed_workspaces",
}
_PUBLIC_NAMES = dict(zip(GateSettings.__struct_fields__, GateSettings.__struct_encode_fields__, strict=True))
_MAX_SHOWN = 20


@click.group(cls=DefaultGroup, default="show")
def gates() -> None:
    """Show and change the allowlists and limits, without a restart. Without a command, this runs `gates show`."""


@gates.command()
@json_option
@with_client()
async def show(client: Client, as_json: bool) -> None:
    """Show the gate settings in force, and the running engines."""
    current = await client.get_gates()
    if as_json:
        return output.json(current)
    click.echo(f"In force (version {current.version})")
    held_by = f"held by {', '.join(current.kill_switch_engines)}" if current.kill_switch_engines else " "
    rows = [("  kill switch", output.cell(current.kill_switch), held_by)]
    for name, public in _PUBLIC_NAMES.items():
        note = "overrides the engines' setting" if public in current.overridden else " "
        rows.append((f"  {_label(name)}", _format(getattr(current, name)), note))
    output.table((), rows)
    status = await client.read(GET_STATUS, GetStatus())
    output.section(("ENGINE", "KILL SWITCH"), [(each.engine, each.kill_switch) for each in status.engines])
    return output.section(
        ("ENGINES DISAGREE ON", "GROUPS"),
        [(each.setting, " against ".join(map(", ".join, each.groups))) for each in status.disagreements],
    )


def _setting_options(verb: Verb) -> Verb:
    options: list[Callable[[Verb], Verb]] = []
    for kind in _LISTS:
        options += [
            click.option(f"--{kind}s", metavar="A,B", help="Replace the list. * allows all, and '' none."),
            click.option(f"--add-{kind}", multiple=True, metavar="NAME", help="May be repeated."),
            click.option(f"--remove-{kind}", multiple=True, metavar="NAME"),
        ]
    for name, text in LIMIT_DESCRIPTIONS.items():
        options.append(click.option(f"--{name.replace('_', '-')}", type=click.IntRange(0), help=text))
    for option in reversed(options):
        verb = option(verb)
    return verb


@gates.command("set")
@click.option("--reason", required=True, help="Why. It is kept in the history.")
@click.option(
    "--execution/--no-execution", "execution_enabled", default=None, help="The orchestrator's gate."
)
@_setting_options
@click.option("--end-kill-switch", is_flag=True, help="End a kill switch that only stopped engines hold.")
@click.option("--expected-version", type=click.IntRange(0), help="Change nothing unless the gates are at it.")
@click.option("--dry-run", is_flag=True, help="Show the change, and do not make it.")
@json_option
@with_client("admin")
async def set_gates(
    client: Client,
    reason: str,
    end_kill_switch: bool,
    expected_version: int | None,
    dry_run: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Change only the options that are given. A gate that closes declines the runs that wait."""
    current = await client.get_gates()
    if expected_version not in (None, current.version):
        raise Refusal("version_conflict", f"--expected-version: the gates are at version {current.version}")
    given = {name: options[name] for name in ("execution_enabled", *LIMIT_DESCRIPTIONS)}
    given |= {name: _edited_list(kind, getattr(current, name), options) for kind, name in _LISTS.items()}
    given = {name: value for name, value in given.items() if value is not None}
    if not (given or end_kill_switch):
        raise click.UsageError("say what to change, such as --add-tenant t1")
    wanted = SetGates(current.version, reason.strip(), "off" if end_kill_switch else None, **given)
    request = decode(encode(wanted), SetGates)

    changes = _changes(current, given | ({"kill_switch": False} if end_kill_switch else {}))
    if changes and not dry_run:
        current = await client.set_gates(request)
        changes.append(f"The gates are at version {current.version}.")
    else:
        changes.append(f"Nothing was changed: the gates are at version {current.version}.")
    click.echo("\n".join(changes), err=as_json)
    if as_json:
        output.json(current)


@gates.command()
@json_option
@with_client()
async def history(client: Client, as_json: bool) -> None:
    """List every change to the gate settings, oldest first. It shows how many users were allowed, not who."""
    events = [event async for event in client.gate_history()]
    if as_json:
        return output.json({"events": events})
    return output.table(
        ("VERSION", "TIME", "BY", "CHANGE", "REASON"),
        (
            (e.data.get("gatesVersion", 0), e.timestamp, e.actor, _describe(e.data), e.data.get("reason"))
            for e in events
        ),
    )


def _edited_list(kind: str, current: tuple[str, ...], options: dict[str, Any]) -> tuple[str, ...] | None:
    """The list after the options for it, or None if there are none."""

    def cleaned(names: Any) -> set[str]:
        return {name.strip().lower() if kind == "executor" else name.strip() for name in names} - {""}

    replacement = options[f"{kind}s"]
    added, removed = cleaned(options[f"add_{kind}"]), cleaned(options[f"remove_{kind}"])
    if replacement is None and not (added or removed):
        return None
    names = (set(current) if replacement is None else cleaned(replacement.split(","))) | added
    if unlisted := removed - names:
        hint = "; a * or a pattern may still allow it" if any("*" in name for name in names) else ""
        raise click.UsageError(f"--remove-{kind}: {output.cell(sorted(unlisted))} is not in the list{hint}")
    return tuple(sorted(names - removed))


def _changes(current: GatesSnapshot, wanted: dict[str, Any]) -> list[str]:
    return [
        f"{_label(name)}: {_format(getattr(current, name))} -> {_format(value)}"
        for name, value in wanted.items()
        if value != getattr(current, name)
    ]


def _describe(data: dict[str, Any]) -> str:
    if "changed" not in data:
        return output.details(data)
    values = data | {"allowedUsers": f"{data['allowedUserCount']} listed"}
    return "; ".join(f"{name}: {_format(values[name])}" for name in data["changed"])


def _label(name: str) -> str:
    return name.removeprefix("allowed_").replace("_", " ")


def _format(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} listed" if len(value) > _MAX_SHOWN else output.cell(list(value))
    return output.cell(value)
