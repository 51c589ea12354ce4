"""Goose as a server (`goose serve`), and where they must agree, also in the sandbox (`goose acp`)."""

import asyncio
import hashlib
import json
import ssl

import pytest

from tests.agents.scripted_model import HANG, call, say
from tests.integration.worker.worker_fixture import tree, until

EDIT = call("shell", command="echo new > a.txt")
UNCONFIRMED = "Goose did not confirm that it stopped"
QUESTION = "There are two pages. Which one do you mean?"


def with_env(**variables):
    return pytest.mark.parametrize("goose_env", [variables], ids=variables.values())


@pytest.fixture(params=["goose", "goose_acp"])
def each_goose(request, goose_env):
    return request.getfixturevalue(request.param)


@pytest.fixture
def run_and_discard(run, worker_fixture):
    """Runs an instruction that must leave the workspace as it was, and free."""

    async def run_and_discard(*arguments, **options):
        before = tree(worker_fixture.workspace)
        ending = await run(*arguments, **options)
        assert tree(worker_fixture.workspace) == before
        assert not ending.held
        return ending

    return run_and_discard


async def test_a_server_lands_an_edit(run, goose, model, worker_fixture):
    goose.table |= {"provider": "openai", "model": "chosen"}
    model.script = [EDIT, say("Done.")]
    ending = await run(goose, "Change a.txt.")
    assert (ending.outcome, ending.result.summary) == ("succeeded", "Done.")
    assert (worker_fixture.workspace / "a.txt").read_text() == "new\n"
    assert model.requests[0]["model"] == "chosen"


@pytest.mark.parametrize(
    ("reply", "code"),
    [(401, "model_unauthorized"), (500, "model_failed"), (say(""), "model_failed")],
    ids=["401", "500", "empty"],
)
async def test_a_model_failure_discards_the_edit(run_and_discard, each_goose, model, reply, code):
    model.script = [EDIT, reply]
    ending = await run_and_discard(each_goose, "Change a.txt.")
    assert (ending.outcome, ending.error_code) == ("failed", code)
    assert "-old\n+new\n" in ending.diff


@with_env(GOOSE_MAX_TURNS="1")
async def test_the_turn_limit_discards_the_edit(run_and_discard, each_goose, model):
    model.script = [EDIT]
    ending = await run_and_discard(each_goose, "Change a.txt.")
    assert (ending.error_code, "+new" in ending.diff) == ("agent_unfinished", True)


async def test_a_broken_check_discards_the_edit(run_and_discard, each_goose, model, worker_fixture):
    worker_fixture.rules["verify"] = [["grep", "old", "a.txt"]]
    model.script = [EDIT, say("Done.")]
    assert (await run_and_discard(each_goose, "Change a.txt.")).error_code == "verify_failed"


async def test_only_a_question_is_no_success(run_and_discard, each_goose, model):
    model.script = [say(QUESTION)]
    ending = await run_and_discard(each_goose, "/clear")
    assert (ending.error_code, ending.result.summary) == ("no_changes", QUESTION)
    assert "/clear" in json.dumps(
        model.requests[0]["messages"]
    )  # as text, and not as one of Goose's commands


async def test_a_cancel_ends_the_tool_and_discards_the_edit(
    run_and_discard, each_goose, model, worker_fixture
):
    model.script = [call("shell", command="echo new > a.txt; touch started; exec sleep 100")]
    ending = await run_and_discard(
        each_goose, "Wait.", cancel_when=lambda: worker_fixture.in_copies("started")
    )
    assert (ending.outcome, UNCONFIRMED in ending.log) == ("cancelled", False)
    survivors = [each_goose.server.pid] if each_goose.server else []
    await until(lambda: [process.pid for process in worker_fixture.processes()] == survivors, 2)


@with_env(GOOSE_MODE="approve")
async def test_a_tool_is_approved_only_if_the_operator_said_so(run, each_goose, model):
    model.script = [EDIT, say("Done.")] * 2
    for approve, code in ((False, "tool_denied"), (True, None)):
        each_goose.table["approve_tools"] = approve
        ending = await run(each_goose, "Change a.txt.")
        assert (ending.error_code, "+new" in ending.diff) == (code, approve)


@pytest.mark.parametrize("first", [[], [call("shell", command="true")]], ids=["at once", "after a tool"])
async def test_a_reply_that_comes_after_a_confirmed_cancel_does_nothing(
    run_and_discard, goose, model, tmp_path, first
):
    model.script = [*first, HANG, say("Done.")]
    model.late_reply = call("shell", command=f"touch {tmp_path}/late")
    ending = await run_and_discard(goose, "Wait.", cancel_when=lambda: len(model.requests) > len(first))
    assert (ending.outcome, UNCONFIRMED in ending.log) == ("cancelled", False)
    model.released.set()
    assert (await run_and_discard(goose, "Say that you are done.")).error_code == "no_changes"
    assert not (tmp_path / "late").exists()


async def test_an_unconfirmed_stop_abandons_the_copy_and_holds_no_workspace(
    run_and_discard, goose, model, worker_fixture
):
    used = []

    async def kill_the_server():
        await until(lambda: len(model.requests) > 1, 60)
        used.extend(worker_fixture.in_copies("a.txt"))
        goose.server.kill()

    goose.table["isolated"] = True
    model.script = [EDIT, HANG]
    ending, _ = await asyncio.gather(run_and_discard(goose, "Wait."), kill_the_server())
    assert (ending.error_code, UNCONFIRMED in ending.log) == ("goose_unreachable", True)
    assert not ending.result.native_may_run
    assert not used[0].parent.exists()


@pytest.mark.parametrize("goose_options", [["--tls"]])
async def test_a_self_signed_certificate_is_accepted_only_when_pinned(run, goose, model):
    model.script = [EDIT, say("Done.")]
    port = int(goose.table["url"].rpartition(":")[2])
    certificate = ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", port)))
    goose.table["url"] = f"https://127.0.0.1:{port}"
    assert (await run(goose, "Hello.")).error_code == "goose_unreachable"
    goose.table["certificate_sha256"] = "00" * 32
    assert (await run(goose, "Hello.")).error_code == "goose_unreachable"
    goose.table["certificate_sha256"] = hashlib.sha256(certificate).digest().hex(":").upper()
    assert (await run(goose, "Hello.")).outcome == "succeeded"
