"""`runs delete` and `runs purge`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from memind_orchestrator.cli import output, progress
from memind_orchestrator.cli.options import json_option, with_client

if TYPE_CHECKING:
    from memind_orchestrator.client import Client


@click.command()
@click.argument("run_id")
@json_option
@with_client()
async def delete(client: Client, run_id: str, as_json: bool) -> None:
    """Erase a run that has ended, with its jobs, their events and their artifacts."""
    output.record(await client.delete_run(run_id), as_json)


@click.command()
@click.option("--older-than-days", type=click.FloatRange(0), required=True, help="Counted from a run's end.")
@click.option("--apply", is_flag=True, help="Erase them. Without this, they are only counted.")
@json_option
@with_client()
async def purge(client: Client, older_than_days: float, apply: bool, as_json: bool) -> None:
    """Erase the runs that ended long enough ago."""
    matched, deleted = (await client.purge_runs(older_than_days=older_than_days)).matched, 0
    if apply:
        with progress.bar("Erasing", matched, " runs") as bar:
            while deleted < matched:
                purged = await client.purge_runs(older_than_days=older_than_days, apply=True)
                if not purged.matched:
                    break
                deleted += purged.deleted
                bar.update(purged.deleted)
    if as_json:
        output.json({"applied": apply, "matched": matched, "deleted": deleted})
    else:
        click.echo(
            f"Erased {deleted} runs." if apply else f"{matched} runs would be erased; add --apply to do it."
        )
