"""The makers' MCP servers, as `ops/install-agents` leaves them."""

import pytest

from tests.agents.conftest import AGENTS


def installed_server(name):
    """The program of `filesystem`, `git`, `memory` or `time`."""
    program = f"mcp-server-{name}"
    for scripts in ("bin", "node_modules/.bin"):
        if (found := AGENTS / program / scripts / program).exists():
            return str(found)
    pytest.fail(f"{program} is missing; run ops/install-agents")
