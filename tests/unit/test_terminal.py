import io
import json

from memind_domain.log import chain
from memind_orchestrator.audit import export
from memind_orchestrator.cli import output
from memind_orchestrator.runtime.terminal import printable_json
from memind_schemas.audit import Anchor, ExportHeader, LogSelection, RawRow

HOSTILE = "a\u009b31m \u202e \x7f \U000e0041 \\\u202e"


def test_what_a_terminal_would_act_on_is_escaped_and_the_value_is_kept(capsys):
    output.json({HOSTILE: HOSTILE})
    printed = capsys.readouterr().out
    assert printed.strip().isprintable()
    assert json.loads(printed) == {HOSTILE: HOSTILE}


def test_ordinary_text_in_any_script_is_left_alone():
    encoded = '{"text":"größe 日本語 🙂"}\n'.encode()
    assert printable_json(encoded) == encoded


async def test_an_export_is_escaped_and_its_seal_still_holds():
    row = RawRow(1, "run/r", 1, "noted", 1, 0, "service", HOSTILE.encode(), None, None, None, bytes(32), None)
    selection = LogSelection(run_id="a\u202eb")
    header = ExportHeader("memind-audit-export-v1", chain.EPOCH, Anchor(1, row.hash.hex()), selection)

    async def batches():
        yield [row]

    await export.write(file := io.BytesIO(), header, batches())
    assert all(line.isprintable() for line in file.getvalue().decode().split("\n"))
    file.seek(0)
    assert [each.body for each in export.ExportReader(file)] == [row.body]
