"""`projections`: status, check and rebuild."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import click
import uvloop

from memind_orchestrator import settings
from memind_orchestrator.cli import output, progress
from memind_orchestrator.cli.options import data_dir_option, json_option
from memind_orchestrator.projector import rebuilding
from memind_orchestrator.projector.folding import FoldResult
from memind_orchestrator.projector.rebuilding import OnFolded, ReadModelCheck
from memind_orchestrator.runtime import process
from memind_orchestrator.store.database import Database
from memind_projections.projection import Projection
from memind_projections.registry import PROJECTIONS

T = TypeVar("T")


def _for_each(
    name: str,
    data_dir: Path | None,
    label: str,
    work: Callable[[Database, Projection, OnFolded], Awaitable[T]],
) -> dict[str, T]:
    """Run `work` on one read model, or on all concurrently, so that one is computed while another is written."""
    name = click.Choice([*PROJECTIONS, "all"], case_sensitive=False)(name.strip())
    names = list(PROJECTIONS) if name == "all" else [name]

    async def one(database: Database, name: str) -> T:
        with progress.bar(f"{label} {name}", None) as bar:

            def show(reached: FoldResult) -> None:
                bar.total = reached.head
                bar.update(reached.position - bar.n)

            return await work(database, PROJECTIONS[name](), show)

    async def run() -> dict[str, T]:
        configured = settings.load(settings.DatabaseSettings, data_dir)
        async with Database(configured, "projections", size=len(names)) as database:
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = {name: group.create_task(one(database, name)) for name in names}
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return {name: task.result() for name, task in tasks.items()}

    process.configure_logs("projections")
    return uvloop.run(run())


@click.group()
def projections() -> None:
    """Inspect and rebuild the read models. These commands need database credentials."""


@projections.command()
@json_option
@data_dir_option
def status(as_json: bool, data_dir: Path | None) -> None:
    """Show how far each read model has processed the log."""
    found = _for_each("all", data_dir, "Reading", lambda database, live, _: rebuilding.status(database, live))
    if as_json:
        output.json({"projections": list(found.values())})
    else:
        output.table(
            ("NAME", "VERSION", "POSITION", "BEHIND", "RUNNING", "REBUILT TO"),
            (
                (each.name, each.version, each.position, each.behind, each.running, each.rebuilt_to)
                for each in found.values()
            ),
        )


@projections.command()
@click.argument("name", default="all", metavar="[NAME|all]")
@json_option
@data_dir_option
def check(name: str, as_json: bool, data_dir: Path | None) -> None:
    """Compare read models with a fresh replay of the log. Exits with 1 if any differs."""
    found = _for_each(name, data_dir, "Checking", rebuilding.check)
    if as_json:
        output.json({"projections": list(found.values())})
    else:
        output.table(
            ("NAME", "POSITION", "RESULT"), ((n, each.position, _result(each)) for n, each in found.items())
        )
    if wrong := [each.name for each in found.values() if each.differences]:
        target = wrong[0] if len(wrong) == 1 else "all"
        raise click.ClickException(
            f"{', '.join(wrong)}: not what the log says; run `projections rebuild {target}`"
        )


def _result(checked: ReadModelCheck) -> str:
    tables = [
        f"{each.table}: {each.missing} rows missing, {each.unexpected} unexpected"
        for each in checked.differences
    ]
    if not checked.conclusive:
        tables.append("perhaps only in events that retention has erased")
    return "; ".join(tables) or "matches the log"


@projections.command()
@click.argument("name", metavar="NAME|all")
@data_dir_option
def rebuild(name: str, data_dir: Path | None) -> None:
    """Rebuild read models from the log and swap them in. Reads and writes continue meanwhile."""
    for rebuilt, position in _for_each(name, data_dir, "Rebuilding", rebuilding.rebuild).items():
        click.echo(f"Rebuilt {rebuilt} to position {position}")
