"""`webhooks`: add, list and remove the addresses that are told about events."""

import sys

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option
from memind_orchestrator.client import Client
from memind_schemas.webhooks import MESSAGE_TYPES, MessageType


@click.group()
def webhooks() -> None:
    """Send signed messages about the guard, rollouts, readiness, plans and runs to your own addresses."""


@webhooks.command()
@click.argument("name")
@click.argument("url")
@click.option(
    "--event",
    "events",
    type=click.Choice(MESSAGE_TYPES),
    multiple=True,
    help="Send only this type of message. Repeat it for several. [default: all]",
)
@json_option
@with_client("admin")
async def add(client: Client, name: str, url: str, events: tuple[MessageType, ...], as_json: bool) -> None:
    """Send messages about later events to URL, and print the secret that signs them, this once.

    If the address holds a secret, give `-` to read it from standard input.
    """
    if url == "-":
        url = sys.stdin.readline().strip()
    secret = await client.add_webhook(name, url, events or MESSAGE_TYPES)
    if as_json:
        output.json({"name": name, "secret": secret})
    else:
        click.echo(secret)
        click.echo("Give it to the receiver, to verify each message with. It is not shown again.", err=True)


@webhooks.command("list")
@json_option
@with_client("reader")
async def list_webhooks(client: Client, as_json: bool) -> None:
    """List the endpoints, and the state of their deliveries."""
    listed = await client.list_webhooks()
    if as_json:
        output.json(listed)
    elif listed.webhooks:
        rows = (
            (
                each.name,
                "all" if each.events == MESSAGE_TYPES else each.events,
                each.delivered,
                each.last_delivered_at,
                each.pending,
                each.last_error,
            )
            for each in listed.webhooks
        )
        output.table(("NAME", "EVENTS", "DELIVERED", "LAST DELIVERY", "PENDING", "ERROR"), rows)
    else:
        click.echo("There are no webhooks.", err=True)


@webhooks.command()
@click.argument("name")
@with_client("admin")
async def remove(client: Client, name: str) -> None:
    """Stop sending to NAME, drop its pending messages, and erase its address and secret."""
    if not (await client.remove_webhook(name)).changed:
        raise click.ClickException(f'there is no webhook "{name}"; see `webhooks list`')
    click.echo(f"Removed {name}.")
