import json
import sys
from unittest.mock import Mock

import structlog

from memind_orchestrator.runtime.process import configure_logs, log


def test_an_entry_is_one_write_so_that_processes_do_not_split_each_others_lines(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr := Mock())
    configure_logs("api")
    log.info("api_listening")
    structlog.reset_defaults()
    (line,) = [call.args[0] for call in stderr.write.call_args_list]
    assert line.endswith("\n")
    assert json.loads(line)["action"] == "api_listening"
