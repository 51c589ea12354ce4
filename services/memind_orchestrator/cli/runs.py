"""`runs`: start, inspect, cancel and erase runs."""

from codecs import BOM_UTF8
from typing import BinaryIO, Unpack, get_args
from uuid import uuid4

import click
from msgspec.structs import astuple

from memind_orchestrator.cli import arguments, output, progress, watch
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.options import json_option, paging_options
from memind_orchestrator.client import Client
from memind_orchestrator.client.runs import RunFilters
from memind_orchestrator.wording.reasons import REASONS
from memind_schemas import feeds
from memind_schemas.codec import decode
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.runs import RunStatus, StartRun

_COLUMNS = {
    "RUN": "run_id",
    "STATUS": "status",
    "TASK": "task_type",
    "CREATED": "created_at",
    "REASON": "reason",
}


@click.group()
def runs() -> None:
    """Start, list, show and watch runs."""


@runs.command()
@click.argument("run_id", required=False)
@click.option("--task-type", default="manual", show_default=True)
@click.option(
    "--file", type=click.File("rb"), help="Send this orchestrator-run-v1 request; - is standard input."
)
@json_option
@with_client()
async def start(
    client: Client, run_id: str | None, task_type: str, file: BinaryIO | None, as_json: bool
) -> None:
    """Start an observe-only run, or the run in a file. RUN_ID defaults to a new UUID."""
    if file and run_id:
        raise click.UsageError("the file names the run; leave out RUN_ID")
    if file:
        request = decode(file.read(MAX_MESSAGE_BYTES + 4).removeprefix(BOM_UTF8), StartRun)
    else:
        request = StartRun.observing(str(uuid4()) if run_id is None else run_id, task_type)
    output.record(await client.start_run(request), as_json)


@runs.command("list")
@click.option("--status", type=click.Choice(get_args(RunStatus), case_sensitive=False))
@click.option("--task-type")
@click.option("--user", help="Only the runs of this user. It needs the admin role.")
@click.option("--tenant", "tenant_id")
@click.option("--workspace")
@click.option("--executor")
@click.option("--reason", help="Why the run ended or halted, such as verify_failed.")
@click.option("--since", type=arguments.time, help="Created at this time or later, such as 2027-01-31T09:30.")
@click.option("--until", type=arguments.time, help="Created before this time. UTC is the default.")
@paging_options
@json_option
@with_client(lambda given: "service" if given["user"] is None else "admin")
async def list_runs(client: Client, user: str | None, as_json: bool, **filters: Unpack[RunFilters]) -> None:
    """List runs, newest first."""
    page = await (client.list_runs(**filters) if user is None else client.list_user_runs(user, **filters))
    output.page(page, page.runs, _COLUMNS, as_json, nothing="No runs.")


@runs.command()
@click.argument("run_id")
@json_option
@with_client()
async def show(client: Client, run_id: str, as_json: bool) -> None:
    """Show a run."""
    output.record(await client.get_run(run_id), as_json)


@runs.command()
@click.argument("run_id")
@paging_options
@json_option
@with_client()
async def events(client: Client, run_id: str, after: int | None, limit: int, as_json: bool) -> None:
    """List a run's events."""
    output.events(await client.run_events(run_id, after=after, limit=limit), as_json)


@runs.command()
@click.argument("run_id")
@json_option
@with_client()
async def cancel(client: Client, run_id: str, as_json: bool) -> None:
    """Cancel a run. One that has ended keeps its outcome."""
    output.record(await client.cancel_run(run_id), as_json)


@runs.command()
@click.argument("run_id")
@json_option
@with_client()
async def resume(client: Client, run_id: str, as_json: bool) -> None:
    """Resume a halted run."""
    output.record(await client.resume_run(run_id), as_json)


@runs.command()
@click.argument("run_id")
@json_option
@with_client()
async def withdraw(client: Client, run_id: str, as_json: bool) -> None:
    """Decline a run whose job has not started, so that Native may take over."""
    output.record(await client.withdraw_run(run_id), as_json)


@runs.command()
@click.argument("run_id")
@json_option
@with_client()
async def wait(client: Client, run_id: str, as_json: bool) -> None:
    """Wait for a run to end or halt. The exit status is 0 only if it succeeded."""
    run = await client.wait_for_run(run_id)
    output.record(run, as_json)
    if run.status != "succeeded":
        raise SystemExit(1)


@runs.command()
@click.argument("run_id")
@json_option
@with_client()
async def result(client: Client, run_id: str, as_json: bool) -> None:
    """Show what a run's agent did and said, its checks, and what it cost."""
    found = await client.get_result(run_id)
    if as_json:
        return output.json(found)
    facts = ["status", "reason", "native_may_run", "committed", "applied", "files_changed_count"]
    output.table((), [(name.replace("_", " "), getattr(found, name)) for name in facts])
    if found.status != "halted" and found.reason in REASONS:
        click.echo(f"\n{REASONS[found.reason]}")
    output.section(("CHANGE", "FILE"), [(each.change, each.path) for each in found.files_changed])
    output.section(("NOT APPLIED",), [(path,) for path in found.conflicts])
    output.section(("CHECK", "STATUS", "MS"), [astuple(check) for check in found.checks])
    usage: list[tuple[object, ...]] = [(each.attempt, *astuple(each.usage)) for each in found.attempt_usage]
    if found.usage and len(usage) > 1:
        usage.append(("all", *astuple(found.usage)))
    output.section(("ATTEMPT", "INPUT TOKENS", "OUTPUT TOKENS", "USD"), usage)
    if found.summary:
        click.echo("\nSUMMARY")
        for line in found.summary.split("\n"):
            click.echo(f"  {output.printable(line)}")  # indented, so that it cannot pose as a line above
    return None


@runs.command("watch")
@click.argument("run_id", required=False)
@watch.current_option
@json_option
@with_client()
async def watch_runs(client: Client, run_id: str | None, current: bool, as_json: bool) -> None:
    """Print each change to any run, or to one."""
    await watch.follow(client, feeds.RUNS, run_id, current, as_json)


@runs.command()
@click.argument("run_id")
@json_option
@with_client()
async def delete(client: Client, run_id: str, as_json: bool) -> None:
    """Erase a run that has ended, with its jobs, their events and their artifacts."""
    output.record(await client.delete_run(run_id), as_json)


@runs.command()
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
