"""The feeds that have a single state fit in one message, however many ids and labels Portal sends."""

from memind_domain.evidence import figures, readiness
from memind_domain.evidence.checks import Thresholds
from memind_domain.evidence.rollup import CONFIRMED, RollupKey, RollupRow
from memind_domain.evidence.window import Window
from memind_schemas.codec import encode
from memind_schemas.fields import MAX_MESSAGE_BYTES
from memind_schemas.readiness import PortalWiring
from tests.unit.fake_engine import NOW


def test_a_verdict_lists_the_portals_that_block_it_and_counts_the_rest():
    portals = [
        PortalWiring(f"{n:04}".ljust(512, "😀"), NOW, False, n != 5999, False, False) for n in range(6000)
    ]
    evidence = readiness.Evidence(mode="shadow", portals=portals)
    verdict = readiness.evaluate(evidence, [], None, Thresholds(), NOW)
    assert len(encode(verdict)) < MAX_MESSAGE_BYTES
    assert not verdict.wiring.effective
    assert (verdict.wiring.portals[-1], verdict.wiring.unlisted_portals) == (portals[-1], 5800)


def row(label, failures):
    counters = dict.fromkeys((CONFIRMED, "failed", f"error:{label}"), failures)
    return RollupRow(RollupKey("sample", int(NOW.timestamp()), label), counters, {}, 0)


def test_shadow_metrics_list_the_commonest_labels_and_total_all():
    labels = [f"{number:04}".ljust(128, "x") for number in range(8000)]
    rows = [row(label, 5 if label == labels[-1] else 1) for label in labels]
    metrics = figures.shadow(figures.WindowRollups(Window(NOW, 60), None, 1, rows, 0))
    assert len(encode(metrics)) < MAX_MESSAGE_BYTES
    assert (metrics.failed, metrics.unlisted_task_types, metrics.unlisted_error_codes) == (8004, 7800, 7800)
    assert metrics.task_types[labels[-1]].failed == metrics.error_codes[labels[-1]] == 5
