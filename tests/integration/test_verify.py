"""`audit verify` finds every kind of tampering. Each test gets a small log in a database of its own."""

import asyncio
import codecs
import json
import re
import subprocess
import sys
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from io import BytesIO
from pathlib import Path

import pytest

from memind_domain.log import chain
from memind_orchestrator.audit import export
from memind_orchestrator.audit.logs import DatabaseLogReader
from memind_orchestrator.audit.results import IntegrityError
from memind_orchestrator.audit.verify import verify_export, verify_log
from memind_orchestrator.settings import DatabaseSettings
from memind_orchestrator.store import writing
from memind_orchestrator.store.database import Database
from memind_orchestrator.store.migrate import migrate
from memind_orchestrator.store.rows import to_rows
from memind_schemas.audit import Anchor, ExportHeader, LogSelection
from memind_schemas.erasure import Erased
from memind_schemas.runs import Requester, RunFinalized, RunValidated, Workflow
from memind_schemas.stored import RecordedEvent
from ops.harness import COMMAND, clean_environment

MANUAL = Path(__file__).parents[2] / "docs" / "audit.md"
START = datetime(2027, 1, 1, tzinfo=UTC)
EVENTS = "memind_orchestrator.events"


@dataclass
class ScratchLog:
    """A log of runs a to e, with two events each, a minute apart. Run b (positions 3 and 4) is erased at 11."""

    url: str
    database: Database
    head: writing.Head

    async def append(self, stream, sequence, event):
        position = self.head.position + 1
        time = START + timedelta(minutes=position)
        recorded = RecordedEvent(position, stream, sequence, time, event)
        rows = to_rows([recorded], "service", chain.epoch_ms(time), self.head.hash)
        async with self.database.connection() as db:
            self.head = await writing.append(db, self.head, time, rows, (), ())

    async def tamper(self, sql):
        async with self.database.transaction() as db:
            await db.execute(f"set local session_replication_role = replica; {sql}")

    @property
    def anchor(self):
        return Anchor(self.head.position, self.head.hash.hex())

    async def verify(self, *anchors):
        log = DatabaseLogReader(self.database)
        return await verify_log(log, await log.head(), anchors, lambda count: None)

    async def export(self, **selection):
        log, file = DatabaseLogReader(self.database), BytesIO()
        header = ExportHeader("memind-audit-export-v1", START, await log.head(), LogSelection(**selection))
        await export.write(file, header, log.batches(header.selection))
        return file.getvalue()

    async def cli(self, *arguments, **options):
        options |= {"env": clean_environment(database_url=self.url), "capture_output": True, "timeout": 60}
        return await asyncio.to_thread(subprocess.run, [COMMAND, "audit", *map(str, arguments)], **options)


@pytest.fixture
async def log(stack, db):
    name = f"scratch_{uuid.uuid4().hex}"
    await db.execute(f"create database {name}")
    url = f"{stack.setting('database_url').rpartition('/')[0]}/{name}"
    async with Database(DatabaseSettings(database_url=url), "test") as database:
        await migrate(database)
        log = ScratchLog(url, database, writing.Head(0, 0, chain.GENESIS))
        for key in "abcde":
            private = Requester(f"user-{key}", "f")
            validated = RunValidated('请求\u2028"1"', Workflow("code-run-v1", 1), "t", 0, private=private)
            await log.append(f"run/{key}", 1, validated)
            await log.append(f"run/{key}", 2, RunFinalized("succeeded"))
        await log.append("run/b", 3, Erased("deleted", {"status": "succeeded"}))
        await log.append("run/f", 1, validated)
        yield log


def verify(data, *anchors):
    return verify_export(BytesIO(data), anchors)


def broken(data, *anchors):
    with pytest.raises(IntegrityError) as caught:
        verify(data, *anchors)
    return caught.value


def change(position, assignments):
    return f"update {EVENTS} set {assignments} where position = {position}"


BLANK = "body_digest = sha256(body), private_digest = sha256(private), body = null, private = null"
TAMPERING = {
    "a byte of a body": (change(6, "body = set_byte(body, 12, 88)"), 6),
    "a byte that is not text": (change(6, "body = set_byte(body, 12, 255)"), 6),
    "a byte of a private body": (change(5, "private = set_byte(private, 12, 88)"), 5),
    "the actor": (change(7, "actor = 'admin'"), 7),
    "the time": (change(7, "time = time + '1 ms'"), 7),
    "two rows swapped": (
        ";".join(change(old, f"position = {new}") for old, new in [(7, 99), (8, 7), (99, 8)]),
        7,
    ),
    "a middle row dropped": (f"delete from {EVENTS} where position = 6", 6),
    "the first row dropped": (f"delete from {EVENTS} where position = 1", 1),
    "the last row dropped": (f"delete from {EVENTS} where position = 12", 12),
    "a row before the first": (
        f"insert into {EVENTS} select -1, time, 9, version, stream, type, actor, body, private, hash "
        f"from {EVENTS} where position = 2",
        -1,
    ),
    "a blank without a tombstone": (change(5, BLANK), 5),
    "a private blank without a tombstone": (change(5, "private_digest = sha256(private), private = null"), 5),
    "a blank under another stream's tombstone": (change(5, f"{BLANK}, erased_by = 11"), 5),
    "a blank under a tombstone yet to come": (change(5, f"{BLANK}, erased_by = 500"), 5),
    "a row hidden as erased": (change(5, "erased_by = 11"), 5),
    "a private body kept under a tombstone": (change(3, "private = 'kept'"), 3),
    "a private body planted under a tombstone": (change(4, "private = 'planted'"), 4),
    "a tombstone whose stream is not blank": (
        change(
            4, f"erased_by = null, body_digest = null, body = (select body from {EVENTS} where position = 2)"
        ),
        11,
    ),
    "the first of two faults": (f"{change(5, f'{BLANK}, erased_by = 6')}; {change(9, 'version = 2')}", 5),
}


@pytest.mark.parametrize(("sql", "position"), TAMPERING.values(), ids=TAMPERING)
async def test_tampering_is_named_by_position_in_the_log_and_in_its_export(log, sql, position):
    await log.tamper(sql)
    with pytest.raises(IntegrityError) as live:
        await log.verify()
    assert live.value.position == broken(await log.export()).position == position


async def test_a_log_with_a_proper_erasure_verifies(log):
    for intact in (await log.verify(log.anchor), verify(await log.export(), log.anchor)):
        assert (intact.events, intact.erased, intact.last, intact.cannot_prove) == (12, 2, log.anchor, [])


async def test_only_an_anchor_exposes_a_truncated_log_whose_head_was_adjusted(log):
    await log.tamper(
        f"delete from {EVENTS} where position = 12; update memind_orchestrator.head "
        f"set (position, hash) = (select position, hash from {EVENTS} where position = 11)"
    )
    assert "--anchor" in (await log.verify()).cannot_prove[0]
    done = await log.cli("verify", "--anchor", f" {log.anchor} ".upper())
    assert (done.returncode, b"position 12: " in done.stderr) == (1, True)


async def test_only_an_anchor_exposes_a_recomputed_chain(log):
    anchor, log.head = (
        log.anchor,
        writing.Head(0, 11, bytes.fromhex(verify(await log.export(through=11)).last.hash)),
    )
    await log.tamper(
        f"delete from {EVENTS} where position = 12;"
        f"update memind_orchestrator.head set position = 11, hash = '\\x{log.head.hash.hex()}'"
    )
    await log.append("run/e", 3, RunFinalized("failed"))
    assert (await log.verify()).events == 12
    with pytest.raises(IntegrityError, match="position 12: the hash is not the anchor's"):
        await log.verify(anchor)


async def test_a_run_erased_while_the_log_is_being_read_raises_no_alarm(log):
    class Interrupted(DatabaseLogReader):
        async def page(self, selection, after):
            if after == 5:  # between the two events of run c
                await log.append("run/c", 3, Erased("deleted", {}))
            return await super().page(selection, after, limit=5)

    intact = await verify_log(Interrupted(log.database), log.anchor, (), lambda count: None)
    assert (intact.events, intact.erased) == (13, 3)


async def test_an_export_saved_again_still_verifies(log):
    data = await log.export()
    for again in (
        data.replace(b"\n", b"\r\n"),
        data.replace(b"\n", b"\r"),
        data.replace(b"\n", b" \n\n"),
        codecs.BOM_UTF8 + data,
        data.rstrip(),
    ):
        assert verify(again) == verify(data)
    assert "UTF-8" in broken(data.decode().encode("utf-16")).cause


async def test_a_cut_anywhere_is_named_by_its_line(log):
    data = await log.export()
    for end in range(0, len(data) - 1, 7):
        whole_lines = data[: end + 1].count(b"\n")
        assert broken(data[:end]).line == whole_lines + 1


@pytest.mark.parametrize("selection", [{}, {"after": 4, "through": 9}, {"run_id": "c"}])
async def test_a_change_to_any_byte_is_caught_and_an_events_line_is_named(log, selection):
    data = await log.export(**selection)
    lines = data.count(b"\n")
    for offset in range(0, len(data), 3):
        line = data[:offset].count(b"\n") + 1
        fault = broken(data[:offset] + (b"7" if data[offset] == ord("8") else b"8") + data[offset + 1 :])
        assert fault.line == line if 1 < line < lines else fault.line


async def test_lines_dropped_swapped_or_added_are_named(log):
    lines = (await log.export()).splitlines(keepends=True)
    assert broken(b"".join([*lines[:6], *lines[7:]])).line == 7
    assert broken(b"".join([*lines[:6], lines[7], lines[6], *lines[8:]])).line == 7
    assert broken(b"".join([*lines[:7], *lines[6:]])).line == 8
    assert broken(b"".join([*lines[:-2], lines[-1]])).line == 13
    assert broken(b"".join(lines * 2)).line == 15


async def test_a_partial_export_says_what_it_cannot_prove(log):
    data = await log.export(after=2, through=6)
    intact = verify(data)
    assert (intact.events, intact.complete) == (4, False)
    assert "outside this range" in intact.cannot_prove[0]
    assert "2 blank events" in intact.cannot_prove[1]
    assert "does not hold the anchor" in broken(data, log.anchor).cause
    assert verify(await log.export(run_id="b")).erased == 2


async def test_the_manuals_program_verifies_an_export_without_our_code(log, tmp_path):
    (program,) = re.findall(r"^```python\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)

    def output_for(data):
        (tmp_path / "export").write_bytes(data)
        return subprocess.run(
            [sys.executable, "-c", program, tmp_path / "export"], capture_output=True
        ).stdout

    for data in (await log.export(), (await log.cli("export", "--private")).stdout):
        assert output_for(data).decode().strip() == str(log.anchor)
        assert not output_for(data.replace(b"run/c", b"run/x"))
    await log.tamper(TAMPERING["a blank under another stream's tombstone"][0])
    assert not output_for(await log.export())


async def test_private_bodies_are_exported_only_on_request(log, tmp_path):
    assert b"user-" not in (await log.cli("export")).stdout
    file = tmp_path / "log.jsonl"
    await log.cli("export", "--private", "-o", file)
    assert (b"user-a" in file.read_bytes(), b"user-b" in file.read_bytes()) == (True, False)
    assert file.stat().st_mode & 0o777 == 0o600
    assert b"exists" in (await log.cli("export", "-o", file)).stderr
    assert (await log.cli("verify", file)).returncode == 0
    done = await log.cli("verify", "-", "--json", input=file.read_bytes().replace(b"user-c", b"user-x"))
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["position"], verdict["line"]) == (1, 5, 6)


async def test_a_range_is_given_by_position_or_by_time(log):
    for bounds in (("4", "7"), ("2027-01-01 00:04", "2027-01-01t08:07:30+08:00")):
        data = (await log.cli("export", "--from", bounds[0], "--to", bounds[1])).stdout
        assert [json.loads(line)["position"] for line in data.splitlines()[1:-1]] == [4, 5, 6, 7]
        assert verify(data).events == 4
    assert b"no event is in that range" in (await log.cli("export", "--to", "2020-01-01")).stderr
    assert b"write a time as" in (await log.cli("export", "--to", "01/02/2027")).stderr
