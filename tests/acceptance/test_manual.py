"""Runs the examples in the docs exactly as they are printed."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from memind_domain.log import chain
from tests.support import observing

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def output_of(stack, *argv):
    return subprocess.check_output(argv, env=stack.environment, text=True, timeout=60)


def test_the_curl_examples_start_and_observe_a_run(new_stack):
    stack = new_stack()
    start, observe, *_ = (script for script in examples("api.md", "sh") if script.startswith("curl"))
    assert json.loads(output_of(stack, "sh", "-c", start))["created"]
    assert json.loads(output_of(stack, "sh", "-c", observe))["validation"]["verdict"] == "failed"


def test_the_first_client_example_prints_a_run_and_its_events(stack):
    printed = output_of(stack, sys.executable, "-c", examples("client.md", "python")[0])
    assert printed.splitlines()[:2] == ["succeeded True", "1 workflow_run_validated"]


async def test_the_feed_example_prints_how_a_run_ended(stack, client):
    run = await client.start_run(observing())
    (example,) = (code for code in examples("client.md", "python") if "client.events" in code)
    assert f"{run.run_id} succeeded" in output_of(stack, sys.executable, "-c", example).splitlines()


async def test_the_printed_hash_is_the_one_in_the_log(client, db):
    printed = {}
    exec(examples("architecture.md", "python")[0], printed)
    await client.start_run(observing())
    rows = await db.fetch("select * from memind_orchestrator.events order by position")
    for previous, row in zip([bytes(32), *(row["hash"] for row in rows)], rows, strict=False):
        if row["erased_by"] is None:
            place = (row[name] for name in ("position", "stream", "sequence", "type", "version"))
            rest = chain.epoch_ms(row["time"]), row["actor"], row["body"], row["private"]
            assert printed["row_hash"](previous, *place, *rest) == row["hash"]


def test_the_rollout_guide_ends_in_an_emergency_stop(new_stack):
    stack = new_stack()
    script = f"PATH={stack.command.parent}:$PATH\n" + "".join(examples("rollout.md", "sh"))
    assert "keep shadowing" in output_of(stack, "sh", "-ec", script)
    routing = json.loads(stack.cli("routing", "show", "--json").stdout)
    assert (routing["version"], routing["mode"], routing["stopped"]) == (8, "shadow", True)
    assert json.loads(stack.cli("rollout", "--json").stdout)["rollout"]["state"] == "aborted"


@pytest.mark.fast
def test_every_link_in_the_docs_has_a_target():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [*DOCS.rglob("*.md"), *DOCS.parent.glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"


def test_the_readmes_first_steps_work(new_stack):
    stack = new_stack()
    steps = examples("../README.md", "sh")[2].replace(
        "~/.local/share/memind-orchestrator", str(stack.data_dir)
    )
    printed = output_of(stack, "sh", "-ec", f"cd {DOCS.parent}\n{steps}")
    assert '{"runId":"first-run","status":"succeeded"' in printed
