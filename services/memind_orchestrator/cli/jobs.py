"""`jobs`: list, show and watch jobs, and print their output."""

import sys
from typing import get_args

import click

from memind_orchestrator.cli import output, watch
from memind_orchestrator.cli.client import with_client
from memind_orchestrator.cli.job_logs import LogPrinter
from memind_orchestrator.cli.options import json_option, paging_options
from memind_orchestrator.client import Client
from memind_schemas import feeds
from memind_schemas.jobs import JobStatus

_COLUMNS = {
    "JOB": "job_id",
    "STATUS": "status",
    "ATTEMPT": "attempt",
    "CREATED": "created_at",
    "REASON": "reason",
}


@click.group()
def jobs() -> None:
    """List, show and watch executor jobs."""


@jobs.command("list")
@click.option("--status", type=click.Choice(get_args(JobStatus), case_sensitive=False))
@click.option("--run", "run_id", help="Only this run's jobs.")
@paging_options
@json_option
@with_client()
async def list_jobs(
    client: Client, status: JobStatus | None, run_id: str | None, after: int | None, limit: int, as_json: bool
) -> None:
    """List jobs, newest first."""
    page = await client.list_jobs(status=status, run_id=run_id, after=after, limit=limit)
    output.page(page, page.jobs, _COLUMNS, as_json, nothing="No jobs.")


@jobs.command()
@click.argument("job_id")
@json_option
@with_client()
async def show(client: Client, job_id: str, as_json: bool) -> None:
    """Show a job."""
    output.record(await client.get_job(job_id), as_json)


@jobs.command()
@click.argument("job_id")
@paging_options
@json_option
@with_client()
async def events(client: Client, job_id: str, after: int | None, limit: int, as_json: bool) -> None:
    """List a job's events."""
    output.events(await client.job_events(job_id, after=after, limit=limit), as_json)


@jobs.command("watch")
@click.argument("job_id", required=False)
@watch.current_option
@json_option
@with_client()
async def watch_jobs(client: Client, job_id: str | None, current: bool, as_json: bool) -> None:
    """Print each change to any job, or to one."""
    await watch.follow(client, feeds.JOBS, job_id, current, as_json)


@jobs.command()
@click.argument("job_id")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job has ended.")
@click.option("--cursor", help="Resume after the event with this cursor, which --json shows.")
@json_option
@with_client()
async def logs(client: Client, job_id: str, follow: bool, cursor: str | None, as_json: bool) -> None:
    """Print the output of a job's attempts and their checks, with control codes escaped."""
    print_event = output.json if as_json else LogPrinter().print
    async for event in client.job_output(job_id, cursor=cursor, follow=follow):
        print_event(event)


@jobs.command()
@click.argument("job_id")
@click.argument("name")
@with_client()
async def artifact(client: Client, job_id: str, name: str) -> None:
    """Write a job's artifact, such as `diff` or `log`, to standard output. It comes from the latest attempt."""
    artifacts = {each.name: each for each in (await client.get_job(job_id)).artifacts}
    if name not in artifacts:
        raise click.ClickException(f"the job has no such artifact; it has: {', '.join(artifacts) or 'none'}")
    content = await client.fetch_artifact(artifacts[name])
    if sys.stdout.isatty():  # an agent wrote it, so it may hold terminal control codes
        for line in content.decode(errors="replace").removesuffix("\n").split("\n"):
            click.echo(output.printable(line.expandtabs()))
    else:
        sys.stdout.buffer.write(content)
