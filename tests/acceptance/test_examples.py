"""Runs the programs in examples/, and the demo."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def output(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=240, cwd=ROOT, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_node_program_starts_a_run_and_sees_it_on_the_stream(stack, node_package):
    printed = output("node", "examples/node/start-run.js", env=stack.environment)
    assert re.fullmatch(
        r"started (\S+): succeeded at position \d+\nstreamed \1: succeeded at revision 3\n", printed
    )


def test_a_node_program_publishes_an_event_and_sees_it_take_effect(new_stack, node_package):
    printed = output("node", "examples/node/publish-event.js", env=new_stack().environment)
    assert re.fullmatch(
        r"published (\S+)-1\nstreamed readiness at revision \d+, which lists example-\1\n", printed
    )


@pytest.mark.timeout(300)
def test_the_demo_runs_to_its_end():
    printed = output(sys.executable, "-m", "ops.tour")
    assert "holds 2000 of them, with 2000 distinct ids" in printed
    if sys.platform == "linux":
        assert "task-of-u2: declined on native" in printed
        assert "+<p>Now open on Sundays.</p>" in printed
        assert "The site is untouched.\n  The kit answers native, because of verify_failed." in printed
        widening, stopping, after = re.split("The agent's provider changes|Native carries on", printed)
        assert re.search(r"reached +50%", widening)
        assert "Rollout 1 is paused by the guard." in stopping
        assert "on the orchestrator" not in after and "agent_failed" not in after
        assert "succeeded on Native" in after
