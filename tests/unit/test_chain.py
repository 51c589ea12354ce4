import hashlib

import pytest

from memind_domain.log import chain

ROW = [chain.GENESIS, 1, "run/r1", 1, "workflow_run_validated", 1, 1798761600000, "service", b"b" * 32, b""]


def test_the_hash_is_as_documented():
    text = b"1\nrun/r1\n1\nworkflow_run_validated\n1\n1798761600000\nservice\n"
    assert chain.row_hash(*ROW) == hashlib.sha256(bytes(32) + text + b"b" * 32).digest()


@pytest.mark.parametrize("column", range(len(ROW)))
def test_changing_any_column_changes_the_hash(column):
    changed = list(ROW)
    changed[column] += {bytes: b"x", int: 1, str: "x"}[type(ROW[column])]
    assert chain.row_hash(*changed) != chain.row_hash(*ROW)
