import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def output(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, timeout=150, cwd=ROOT, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_node_program_starts_a_run_and_sees_it_on_the_stream(stack):
    printed = output("node", "examples/node/start-run.js", env=stack.environment)
    assert re.fullmatch(
        r"started (\S+): succeeded at position \d+\nstreamed \1: succeeded at revision 3\n", printed
    )


def test_the_demo_plays_to_its_end():
    printed = output(sys.executable, "-m", "ops.tour")
    assert "holds 2000 of them, with 2000 distinct ids" in printed
    if sys.platform == "linux":
        assert "task-of-u2: declined on native" in printed
        assert "+<p>Now open on Sundays.</p>" in printed
