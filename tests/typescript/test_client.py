"""Runs the package's own tests that need a stack."""

import subprocess

import pytest

SETTINGS = {"service_next_token": "the-next-service-token", "worker_timeout_ms": 600_000}


@pytest.mark.timeout(300)
def test_the_client_works_on_a_real_stack(open_stack, node_package):
    argv = ["npm", "run", "test:stack"]
    done = subprocess.run(argv, cwd=node_package, env=open_stack.environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
