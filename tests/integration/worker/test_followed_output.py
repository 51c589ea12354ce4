"""Following the output of a real worker's jobs."""

import asyncio
import subprocess
from contextlib import aclosing

import psutil
import pytest

from memind_schemas import feeds
from memind_schemas.codec import encode
from memind_schemas.output import OutputEnd, OutputGap, OutputText
from tests.integration.worker.worker_fixture import WorkerFixture
from tests.support import active, eventually, extra_process, new_id, paused, refused, wait_until_published

SECRET = "ZZZZZZZZZ-QQQQQQQQQ"


@pytest.fixture(scope="module")
def stack(open_stack):
    return open_stack


class Jobs:
    """Starts shell scripts as jobs. In a script, `after NAME` waits until the test calls `allow(NAME)`."""

    def __init__(self, client, folder):
        self.client = client
        self.signals = folder / "signals"
        self.signals.mkdir()
        self.fixture = WorkerFixture(folder, alias=new_id())
        self.fixture.rules = {"verify": [["echo", "checked"]]}
        script = f'after() {{ until [ -e {self.signals}/$1 ]; do sleep 0.02; done; }}; . "$MEMIND_JOB_INSTRUCTION_FILE"'
        self.fixture.shell_config(script, read_only=[str(self.signals)], secret_env=["THE_SECRET"])

    async def start(self, script, **terms):
        request = active(None, script, executor="command", workspace=self.fixture.alias, **terms)
        return await self.client.start_run(request)

    def allow(self, name):
        (self.signals / name).touch()


@pytest.fixture
async def jobs(stack, client, tmp_path, monkeypatch):
    monkeypatch.setenv("THE_SECRET", SECRET)
    jobs = Jobs(client, tmp_path)
    async with stack.worker(jobs.fixture.file, THE_SECRET=SECRET) as jobs.worker:
        yield jobs


def text_of(events, attempt=1):
    return "".join(each.text for each in events if isinstance(each, OutputText) and each.attempt == attempt)


async def until(events, ending=None, attempt=1):
    """The events up to where the attempt's text has this ending, or else up to the end of the job."""
    seen = []
    async with asyncio.timeout(60):
        async for event in events:
            seen.append(event)
            if ending and text_of(seen, attempt).endswith(ending):
                break
    return seen


async def test_a_job_is_followed_through_a_retry_and_its_checks(client, jobs):
    run = await jobs.start(
        """
        if [ $MEMIND_JOB_ATTEMPT = 1 ]; then
            printf 'key ZZZZZZZZZ-'; after shown; printf 'QQQQQQQQQ and files'; after resumed; exit 75
        fi
        printf 'again'; after retried; touch page
        """,
        max_attempts=2,
    )
    async with aclosing(client.job_output(run.job_id)) as events:
        seen = await until(events, "key ")
    jobs.allow("shown")
    async with aclosing(client.job_output(run.job_id, cursor=seen[-1].cursor)) as events:
        seen += await until(events, "files")
        jobs.allow("resumed")
        seen += await until(events, "again", attempt=2)
        jobs.allow("retried")
        seen += await until(events)
    assert text_of(seen) == "key [secret] and files\n[worker] exit status 75\n"
    assert text_of(seen, 2).startswith("again\n[worker] $ echo checked\nchecked\n")
    assert [(type(each), each.status) for each in seen if not isinstance(each, OutputText)] == [
        (OutputEnd, "succeeded")
    ]
    afterwards = await until(client.job_output(run.job_id))
    assert [text_of(afterwards, attempt) for attempt in (1, 2)] == [text_of(seen), text_of(seen, 2)]


async def test_the_text_is_private_and_is_erased_with_its_run(stack, client, jobs, db):
    async def tables_with_text():
        query = "select tablename from pg_tables where schemaname = 'memind_orchestrator'"
        search = "select exists (select from memind_orchestrator.{} as t where t::text like any($1))"
        patterns = ["%confidential%", f"%{b'confidential'.hex()}%"]
        return {name for (name,) in await db.fetch(query) if await db.fetchval(search.format(name), patterns)}

    async with client.subscribe(feeds.JOBS) as updates:
        run = await jobs.start(
            "printf '%s%s' confi dential; after shown"
        )  # no line end, so no progress report
        async with aclosing(client.job_output(run.job_id)) as events:
            await until(events, "confidential")
        jobs.allow("shown")
        async for update in updates:
            assert b"confidential" not in encode(update)
            if update.key == run.job_id and update.state.status == "succeeded":
                break
    await wait_until_published(stack)
    assert await tables_with_text() == {"job_output", "artifacts"}
    await client.delete_run(run.run_id)
    assert await tables_with_text() == set()
    with refused("run_deleted"):
        await until(client.job_output(run.job_id))


async def test_a_flood_is_cut_and_its_last_line_arrives(client, jobs):
    run = await jobs.start("yes | head -c 50000000; echo the last line; after shown")
    async with aclosing(client.job_output(run.job_id)) as events:
        seen = await until(events, "the last line\n")
    jobs.allow("shown")
    skipped = sum(each.skipped_bytes for each in seen if isinstance(each, OutputGap))
    assert skipped > 0
    assert skipped + len(text_of(seen)) == 50_000_000 + len("the last line\n")


async def test_a_job_works_on_while_the_api_is_frozen(stack, client, jobs):
    seconds = 1000 + jobs.worker.pid  # tells this job's last command from any other process
    run = await jobs.start(f"echo one; after frozen; yes | head -c 5000000; echo two; exec sleep {seconds}")
    async with aclosing(client.job_output(run.job_id)) as events:
        await until(events, "one\n")
        with paused(stack.processes()["api"]):
            jobs.allow("frozen")
            await eventually(
                lambda: (
                    ["sleep", str(seconds)]
                    in [each.info["cmdline"] for each in psutil.process_iter(["cmdline"])]
                )
            )
        await until(events, "two\n")
        await client.cancel_run(run.run_id)
        assert (await until(events))[-1].status == "cancelled"


async def test_the_command_line_follows_a_job_to_its_end(stack, jobs):
    run = await jobs.start(r"printf '\033[2Jone\n'; after shown; echo two; exit 3")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with extra_process(stack, "jobs", "logs", run.job_id, "--follow", **pipes) as cli:
        assert await asyncio.to_thread(cli.stdout.readline) == "\\x1b[2Jone\n"
        jobs.allow("shown")
        printed = await asyncio.to_thread(cli.communicate, timeout=60)
    assert printed == ("two\n[worker] exit status 3\n", "--- job failed: command_failed ---\n")
