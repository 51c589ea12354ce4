"""`backup` and `restore`."""

import asyncio
from io import BufferedReader
from pathlib import Path

import click

from memind_orchestrator import settings
from memind_orchestrator.cli import files, output, progress
from memind_orchestrator.cli.options import data_dir_option
from memind_orchestrator.local import backups, programs
from memind_orchestrator.restore import local_stack
from memind_orchestrator.restore.carry_over import CarriedOver


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@data_dir_option
def backup(file: Path, data_dir: Path | None) -> None:
    """Copy the database to a new FILE with pg_dump, while the service runs. The file includes private bodies."""
    url = settings.load(settings.DatabaseSettings, data_dir).database_url
    with files.create_private(file) as created, progress.bar("Backing up", None, "B") as bar:
        for chunk in backups.dump(url):
            bar.update(created.write(chunk))
    click.echo(f"Wrote {file}")


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--replace", is_flag=True, help="Replace the stack's database, once the backup is verified.")
@data_dir_option
def restore(file: BufferedReader, replace: bool, data_dir: Path | None) -> None:
    """Restore a backup into the local stack, which must be stopped."""
    if not file.peek(5).startswith(b"PGDMP"):
        raise click.ClickException("this file was not made by `backup`, or by `pg_dump --format=custom`")
    directory = (data_dir or settings.default_data_dir()).resolve()
    with progress.reading(file, "Restoring") as tracked, progress.bar("Verifying", None) as bar:

        def verifying(count: int, total: int) -> None:
            bar.total = total
            bar.update(count)

        try:
            head, carried_over = asyncio.run(local_stack.restore(directory, tracked, replace, verifying))
        except programs.MissingProgram as missing:
            raise click.ClickException(str(missing)) from None
    click.echo(f"Restored {directory} to {head}")
    _report(carried_over)
    click.echo(
        "Execution will start stopped. After `up`, run `memind-orchestrator doubts`.",
        err=True,
    )


def _report(carried: CarriedOver | None) -> None:
    if carried is None:
        click.echo(
            "Warning: there was no readable database with this backup's history to compare it with. Users, runs and "
            "plans that were erased after the backup are back, and so are revoked tokens and removed webhooks. "
            "Erase, revoke and remove them again.",
            err=True,
        )
        return
    click.echo(
        f"Removed again, as in the replaced database: runs {carried.runs}, plans {carried.plans}, "
        f"users in allowlists {carried.listed_users}, tokens {carried.tokens}, webhooks {carried.webhooks}"
    )
    if carried.left:
        click.echo(
            "Warning: these were erased after the backup, and are back, because it shows an agent at work on them. "
            f"Resolve the runs, then delete each again: {output.printable(', '.join(carried.left))}",
            err=True,
        )
