"""`tokens`: issue, list and revoke people's tokens."""

from typing import get_args

import click

from memind_orchestrator.cli import output
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option
from memind_orchestrator.client import Client
from memind_schemas.roles import PersonRole

_name_argument = click.argument("name", callback=lambda context, parameter, name: name.strip().lower())


@click.group()
def tokens() -> None:
    """Issue personal tokens, so that the log records who did what."""


@tokens.command()
@_name_argument
@click.option("--role", type=click.Choice(get_args(PersonRole), case_sensitive=False), required=True)
@json_option
@with_client("admin")
async def issue(client: Client, name: str, role: PersonRole, as_json: bool) -> None:
    """Print a new token for NAME. Only its hash is kept, so it is shown this once."""
    token = await client.issue_token(name, role)
    if as_json:
        output.json({"name": name, "role": role, "token": token})
    else:
        click.echo(token)
        click.echo(
            f"Hand it to {name}, to set as MEMIND_ORCHESTRATOR_TOKEN. It is not shown again.", err=True
        )


@tokens.command("list")
@json_option
@with_client("auditor")
async def list_tokens(client: Client, as_json: bool) -> None:
    """List who has or had a token."""
    everyone = await client.list_people()
    if as_json:
        output.json(everyone)
    elif everyone.people:
        rows = ((each.name, each.role, each.issued_at, each.revoked_at) for each in everyone.people)
        output.table(("NAME", "ROLE", "ISSUED", "REVOKED"), rows)
    else:
        click.echo("Nobody has a token.", err=True)


@tokens.command()
@_name_argument
@json_option
@with_client("admin")
async def revoke(client: Client, name: str, as_json: bool) -> None:
    """Revoke NAME's token immediately."""
    output.record(await client.revoke_token(name), as_json)
