import hashlib
import json
import ssl

import pytest

from tests.agents.scripted_model import HANG, call, say
from tests.integration.worker.worker_fixture import until

EDIT = call("shell", command="echo new > a.txt")


async def test_it_edits_a_repository(run, goose, model):
    goose.table |= {"provider": "openai", "model": "chosen"}
    model.script = [EDIT, say("Done.")]
    ending = await run(goose, "Change a.txt.")
    assert (ending.outcome, ending.confirmed_stopped) == ("succeeded", True)
    assert "-old\n+new\n" in ending.diff
    assert model.requests[0]["model"] == "chosen"


@pytest.mark.parametrize("first", [[], [EDIT]], ids=["at once", "after an edit"])
@pytest.mark.parametrize(("status", "code"), [(401, "model_unauthorized"), (500, "model_failed")])
async def test_a_model_failure_fails_the_job(run, goose, model, first, status, code):
    model.script = [*first, status]
    ending = await run(goose, "Change a.txt.")
    assert (ending.outcome, ending.error_code, ending.confirmed_stopped) == ("failed", code, True)


async def test_it_is_cancelled_cleanly(run, goose, model, worker_fixture):
    model.script = [call("shell", command="touch started; exec sleep 100")]
    ending = await run(goose, "Wait.", cancel_when=(worker_fixture.workspace / "started").exists)
    assert (ending.outcome, ending.confirmed_stopped) == ("cancelled", True)
    await until(lambda: [process.pid for process in worker_fixture.processes()] == [goose.server.pid], 2)


@pytest.mark.parametrize("first", [[], [call("shell", command="true")]], ids=["at once", "after a tool"])
async def test_a_reply_that_comes_after_a_confirmed_cancel_does_nothing(
    run, goose, model, worker_fixture, first
):
    model.script = [*first, HANG, say("Done.")]
    model.late_reply = EDIT
    ending = await run(goose, "Wait.", cancel_when=lambda: len(model.requests) > len(first))
    assert (ending.outcome, ending.confirmed_stopped) == ("cancelled", True)
    model.released.set()
    assert (await run(goose, "Say that you are done.")).outcome == "succeeded"
    assert (worker_fixture.workspace / "a.txt").read_text() == "old\n"


async def test_a_server_that_vanishes_is_not_confirmed_stopped(run, goose, model):
    def vanished():
        if model.requests:
            goose.server.kill()
        return model.requests

    model.script = [HANG]
    ending = await run(goose, "Wait.", cancel_when=vanished)
    assert ending.outcome != "succeeded"
    assert not ending.confirmed_stopped


@pytest.mark.parametrize("goose_mode", ["approve"])
@pytest.mark.parametrize(("approve", "code"), [(False, "tool_denied"), (True, None)])
async def test_a_tool_is_approved_only_if_the_operator_said_so(run, goose, model, approve, code):
    goose.table["approve_tools"] = approve
    model.script = [EDIT, say("Done.")]
    ending = await run(goose, "Change a.txt.")
    assert (ending.error_code, "+new" in ending.diff) == (code, approve)


async def test_a_slash_command_goes_to_the_model_as_text(run, goose, model):
    model.script = [say("Done.")]
    assert (await run(goose, "/clear")).outcome == "succeeded"
    assert "/clear" in json.dumps(model.requests[0]["messages"])


@pytest.mark.parametrize("goose_options", [["--tls"]])
async def test_a_self_signed_certificate_is_accepted_only_when_pinned(run, goose, model):
    model.script = [say("Done.")]
    port = int(goose.table["url"].rpartition(":")[2])
    certificate = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", port)))
    goose.table["url"] = f"https://127.0.0.1:{port}"
    assert (await run(goose, "Hello.")).error_code == "goose_unreachable"
    goose.table["certificate_sha256"] = "00" * 32
    assert (await run(goose, "Hello.")).error_code == "goose_unreachable"
    goose.table["certificate_sha256"] = hashlib.sha256(certificate).digest().hex(":").upper()
    assert (await run(goose, "Hello.")).outcome == "succeeded"
