"""What a worker sends of a job's output, and what the command line prints of it."""

import asyncio
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memind_orchestrator.cli import output
from memind_orchestrator.cli.job_logs import LogPrinter
from memind_orchestrator.worker.live_output import MAX_UNSENT_BYTES, LiveOutput
from memind_orchestrator.worker.redaction import Redactor, StreamRedactor
from memind_schemas.errors import Refusal
from memind_schemas.output import MAX_BATCH_BYTES, OutputEnd, OutputGap, OutputText
from tests.support import eventually

SECRET = "ZZZZZZZZZ-QQQQQQQQQ"
REDACTOR = Redactor([SECRET, "ZZZZZZZZZ", "sécret-sécret"])
KEY = b"-----BEGIN RSA PRIVATE KEY-----\n" + (b"QUJD" * 16 + b"\n") * 3 + b"-----END RSA PRIVATE KEY-----"
SECRETS = [SECRET.encode(), "sécret-sécret".encode(), KEY, b"sk-" + b"Q1" * 15, b"AKIA" + b"Q" * 16]
SECRETS += [b"ghp_" + b"Q" * 36, b"github_pat_" + b"Q" * 40, b"AIza" + b"Q" * 35, b"xoxb-" + b"Q" * 120]


@given(
    st.lists(
        st.sampled_from([*SECRETS, b" ", b"\n", b"task-", b"ZZZ", b"sk-short", b"." * 9000]), max_size=8
    ),
    st.lists(st.integers(1, 40), min_size=1, max_size=20),
)
def test_a_stream_is_redacted_as_its_whole_text_would_be(pieces, sizes):
    text, stream, redacted, position = b"".join(pieces), StreamRedactor(REDACTOR), b"", 0
    while position < len(text):
        size = 3000 if text.startswith(b"." * 3000, position) else sizes[position % len(sizes)]
        redacted += stream.feed(text[position : position + size])
        position += size
    assert redacted + stream.feed(b"", last=True) == REDACTOR.redact(text)


@pytest.mark.parametrize("secret", SECRETS)
def test_a_secret_stays_hidden_when_its_writer_pauses_after_every_byte(secret):
    stream = StreamRedactor(REDACTOR)
    shown = b"".join(stream.feed(bytes([byte])) + stream.feed(b"") for byte in secret + b"\n")
    assert b"[secret]" in shown
    assert not any(part in shown for part in (b"Q", b"ZZZZ", b"cret-"))


@pytest.mark.parametrize("prose", [b"I will read the files", b"pushed to github", b"Plan A", b"from A to Z"])
def test_prose_without_a_line_end_is_not_held_back(prose):
    stream = StreamRedactor(REDACTOR)
    assert stream.feed(prose) + stream.feed(b"") == prose


class Api:
    def __init__(self):
        self.batches = []
        self.answering = asyncio.Event()
        self.answering.set()

    async def send(self, batch):
        self.batches.append(batch)
        await self.answering.wait()

    @property
    def text(self):
        return "".join(batch.text for batch in self.batches)


async def test_no_batch_splits_a_character():
    api, live, text = Api(), LiveOutput(REDACTOR), "a" + "€" * 50_000
    async with live.sending(api.send):
        live.write(text.encode()[:-1])
        await eventually(lambda: api.batches)
        live.write(text.encode()[-1:] + b"\xff")
    assert api.text == text + "\ufffd"
    assert max(len(batch.text.encode()) for batch in api.batches) <= MAX_BATCH_BYTES
    assert all(a.offset + len(a.text.encode()) == b.offset for a, b in pairwise(api.batches))
    assert [batch.last for batch in api.batches] == [False] * (len(api.batches) - 1) + [True]


async def test_an_attempt_that_ends_at_once_sends_nothing():
    api, live = Api(), LiveOutput(REDACTOR)
    async with live.sending(api.send):
        live.write(b"done\n")
        live.close()
        await asyncio.sleep(0)
    assert api.batches == []


async def test_a_flood_during_an_outage_keeps_its_last_lines_in_bounded_memory():
    api, live, flood = Api(), LiveOutput(REDACTOR), SECRET.encode() * 3000
    api.answering.clear()
    async with live.sending(api.send):
        live.write(b"first\n")
        await eventually(lambda: api.batches)
        tracemalloc.start()
        for _ in range(500):
            live.write(flood)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        live.write(b"\nlast\n")
        api.answering.set()
        await eventually(lambda: api.text.endswith("last\n"))
    assert peak < 4 * MAX_UNSENT_BYTES
    assert api.batches[1].offset > 499 * len(flood) - MAX_UNSENT_BYTES
    assert api.text.replace("[secret]", "") == "first\n\nlast\n"


@pytest.mark.parametrize("failure", [None, "unavailable", "lease_lost", "not_found"])
async def test_an_api_that_hangs_or_refuses_does_not_stop_the_attempt(failure):
    live, tried = LiveOutput(REDACTOR), asyncio.Event()

    async def send(batch):
        tried.set()
        if failure:
            raise Refusal(failure, "no")
        await asyncio.Event().wait()

    tasks = asyncio.all_tasks()
    async with asyncio.timeout(30), live.sending(send):
        live.write(b"text")
        await tried.wait()
    assert asyncio.all_tasks() == tasks


def test_an_agents_text_cannot_control_the_terminal(capsys):
    printer = LogPrinter()
    for event in (
        OutputText(1, "a\tb\x1b[2J\x9b\u202e\r", ""),
        OutputText(1, "\n10%\r20%", ""),
        OutputGap(2, 7, ""),
        OutputEnd("failed", "command_failed", ""),
    ):
        printer.print(event)
    assert capsys.readouterr() == (
        "a\tb\\x1b[2J\\x9b\\u202e\n10%\n20%\n",
        "--- attempt 2 ---\n--- 7 bytes skipped ---\n--- job failed: command_failed ---\n",
    )
    output.json(OutputText(1, "\x1b\x7f\x9b", ""))
    assert capsys.readouterr().out.strip().isprintable()
