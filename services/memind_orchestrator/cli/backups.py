"""`backup` and `restore`."""

import asyncio
from io import BufferedReader
from pathlib import Path

import click

from memind_orchestrator import settings
from memind_orchestrator.cli import files, progress
from memind_orchestrator.cli.options import data_dir_option
from memind_orchestrator.local import backups, programs, restoring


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
            head = asyncio.run(restoring.restore(directory, tracked, replace, verifying))
        except programs.MissingProgram as missing:
            raise click.ClickException(str(missing)) from None
    click.echo(f"Restored {directory} to {head}")
    click.echo(
        "Execution will start stopped. After `up`, run `memind-orchestrator doubts`.",
        err=True,
    )
