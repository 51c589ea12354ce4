"""`users`: export and erase what is stored about one of Portal's users."""

from pathlib import Path
from uuid import UUID, uuid4

import click
from msgspec.structs import astuple

from memind_orchestrator.cli import files, output, progress
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option
from memind_orchestrator.client import Client
from memind_orchestrator.runtime.terminal import printable_json
from memind_schemas.codec import encode
from memind_schemas.users import ExportedRun, ExportReceipt, UserData, UserErasure


@click.group()
def users() -> None:
    """Export or erase what is stored about one of Portal's users. `runs list --user` lists their runs."""


@users.command()
@click.argument("user")
@click.option(
    "--output",
    "-o",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Create this file, which only you can read, and print the receipt.  [default: standard output]",
)
@with_client("admin")
async def export(client: Client, user: str, path: Path | None) -> None:
    """Write a user's runs, results, artifacts, live output and place in routing, as JSON lines."""
    if path is None:
        async for line in client.export_user(user):
            output.json(line)
    else:
        with files.create_private(path) as file, progress.bar("Exporting", None, " runs") as bar:
            async for line in client.export_user(user):
                file.write(printable_json(encode(line)) + b"\n")
                bar.update(isinstance(line, ExportedRun))
        output.record(line, as_json=False)
    assert isinstance(line, ExportReceipt)
    _warn_if_empty(line.exported)


@users.command()
@click.argument("user")
@click.option("--apply", is_flag=True, help="Erase. Without this, what would be erased is only counted.")
@click.option(
    "--erasure-id", "given_id", type=click.UUID, help="Continue this erasure, or print its receipt again."
)
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    help="How many seconds to wait for a cancelled run to end.",
)
@json_option
@with_client("admin")
async def erase(
    client: Client, user: str, apply: bool, given_id: UUID | None, wait: float, as_json: bool
) -> None:
    """Erase a user's runs, and their id from routing and the gates, past and present. It cannot be undone.

    Open runs are cancelled first. The exit status is 1 if one has not ended in time.
    """
    erasure_id = str(given_id or uuid4())
    if apply:
        click.echo(f"If this is interrupted, run it again with --erasure-id {erasure_id}", err=True)
    with progress.bar("Erasing", None, " runs") as bar:

        def show(reply: UserErasure) -> None:
            bar.total = reply.found.runs
            bar.update(reply.found.runs - reply.runs_left - bar.n)

        reply = await client.erase_user(user, apply=apply, erasure_id=erasure_id, wait=wait, on_progress=show)
    _warn_if_empty(reply.found)
    if as_json:
        output.json(reply)
    elif reply.receipt:
        click.echo(f"Erased {_in_words(reply.found)}.")
        receipt = reply.receipt
        output.table(
            (),
            [("erasure", receipt.erasure_id), ("finished", receipt.finished_at), ("anchor", receipt.anchor)],
        )
    elif not apply:
        click.echo(f"This would erase {_in_words(reply.found)}; add --apply to do it.")
        output.section(("OPEN RUNS, WHICH WOULD BE CANCELLED",), [(each,) for each in reply.open_run_ids])
    if apply and not reply.receipt:
        raise click.ClickException(
            f"these runs were cancelled, and have not ended yet: {output.cell(reply.open_run_ids)}. "
            f"Run this again with --erasure-id {erasure_id}"
        )


def _warn_if_empty(found: UserData) -> None:
    """A mistyped id gets a receipt too, which could be filed as proof."""
    if not any(astuple(found)):
        click.echo(
            "Nothing is stored under this id. It must match exactly, in case and spaces too.", err=True
        )


def _in_words(data: UserData) -> str:
    versions = (
        f"{_counted(data.routing_versions, 'version')} of routing and {data.gates_versions:,} of the gates"
    )
    return f"{_counted(data.runs, 'run')}, and the user's id from {versions}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
