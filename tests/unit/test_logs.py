import json
import sys
from unittest.mock import Mock

import structlog

from memind_orchestrator.runtime.process import configure_logs, log


def test_each_log_entry_is_one_write_so_that_processes_can_share_stderr(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr := Mock())
    configure_logs("api")
    log.info("api_listening")
    structlog.reset_defaults()
    (line,) = [call.args[0] for call in stderr.write.call_args_list]
    assert line.endswith("\n")
    assert json.loads(line)["action"] == "api_listening"
