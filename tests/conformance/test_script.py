"""`ops/conformance`, as the author of another kit runs it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.conformance.kits import KITS

SCRIPT = Path(__file__).parents[2] / "ops/conformance"


def conformance(*command, cwd):
    env = os.environ | {"PYTEST_ADDOPTS": "-k test_a_crash_shows_as_one_gap"}
    return subprocess.run([SCRIPT, *command], cwd=cwd, env=env, capture_output=True, text=True)


def test_it_sets_up_and_runs_a_rule_on_a_driver_in_the_callers_folder(tmp_path):
    (tmp_path / "my driver.py").symlink_to(KITS["python"][-1])
    done = conformance(sys.executable, "-u", "my driver.py", cwd=tmp_path)
    assert (done.returncode, "1 passed" in done.stdout) == (0, True), done.stdout + done.stderr


def test_it_names_a_driver_that_does_not_exist(tmp_path):
    done = conformance("./missing", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (2, "conformance: there is no program ./missing\n")
