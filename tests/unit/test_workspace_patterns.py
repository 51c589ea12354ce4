"""Workspace patterns in claims, heartbeats and the allowlist; and one storage for each alias."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis.strategies import lists, sampled_from, sets, tuples

from memind_domain.routing.fleet import MAX_PATTERNS
from memind_domain.routing.gate_status import gate_statuses
from memind_domain.scheduling.fair_queue import FairQueue
from memind_schemas.codec import decode, encode
from memind_schemas.jobs import Dispatch
from memind_schemas.workers import Heartbeat
from memind_schemas.workspaces import match, overlap
from tests.support import active, refused
from tests.unit.job_fixture import EXECUTORS, JobFixture

ALIASES = ["a", "aa", "ab", "ba", "aba"]
ENTRIES = [*ALIASES, "*", "a*", "*a", "a*a", "b*"]


def covers(entry, alias):
    return fnmatchcase(alias, entry.replace("*", "?*"))


def serving(worker_id, storages, executors=EXECUTORS):
    return Heartbeat(worker_id, executors, workspaces=tuple(storages), storages=storages)


def worker_health(engine):
    routing = engine.stream("routing/current").state
    statuses = gate_statuses(routing, list(engine.state.workers), 0, 0, engine.now)
    return next(each for each in statuses if each.gate == "worker_health")


def test_an_exact_entry_wins_over_a_pattern_and_a_longer_pattern_over_a_shorter():
    entries = ["*", "site-*", "site-a"]
    assert [match(entries, alias) for alias in ("site-a", "site-b", "site-")] == ["site-a", "site-*", "*"]


@pytest.mark.parametrize("first", ENTRIES)
def test_an_overlap_covers_only_what_both_entries_cover(first):
    for second in ENTRIES:
        both = {alias for alias in ALIASES if covers(first, alias) and covers(second, alias)}
        found = overlap(first, second)
        assert found or not both
        assert {alias for alias in ALIASES if found and covers(found, alias)} <= both


@pytest.mark.parametrize("entry", ["a**", "*a*", "", "a/*"])
def test_a_bad_pattern_is_refused(entry):
    with refused("invalid_request", "workspaces[0]"):
        decode(encode(Heartbeat("w1", EXECUTORS, workspaces=(entry,))), Heartbeat)


@given(
    lists(
        tuples(
            sampled_from(["add", "add", "remove", "lock"]),
            sampled_from(ALIASES),
            sampled_from(EXECUTORS),
            sets(sampled_from(ENTRIES), max_size=3),
        ),
        max_size=30,
    )
)
def test_the_queue_offers_what_a_plain_search_finds(steps):
    queue, queued, locked = FairQueue(), {}, set()
    for number, (action, alias, executor, entries) in enumerate(steps):
        if action == "add":
            queue.add(str(number), Dispatch(executor, "t1", alias, 1, 1, 1, 1), number)
            queued[str(number)] = alias, executor
        elif action == "lock":
            (queue.unlock if alias in locked else queue.lock)(alias, "owner")
            locked ^= {alias}
        elif queued:
            queue.remove(oldest := next(iter(queued)), served=False)
            del queued[oldest]
        expected = {}
        for job_id, (workspace, wanted) in queued.items():
            if wanted == executor and workspace not in locked and any(covers(e, workspace) for e in entries):
                expected.setdefault(workspace, job_id)
        assert [entry.job_id for entry in queue.offers([executor], entries)] == list(expected.values())


def test_the_gates_and_the_status_take_patterns():
    engine = JobFixture(serving("w1", {"site-*": "disk-1"}), allowed_workspaces=("*-eu",))
    closed = {
        alias: engine.when(active(workspace=alias)).decision.closed_gates
        for alias in ("site-a-eu", "site-a-us", "blog-eu")
    }
    assert closed == {"site-a-eu": (), "site-a-us": ("admission",), "blog-eu": ("worker_health",)}
    assert worker_health(engine).state == "open"
    assert engine.claim(workspaces=("blog-*",)) == []
    assert len(engine.claim(workspaces=("site-*",))) == 1


def test_an_alias_on_two_storages_is_refused_until_one_worker_is_gone():
    engine = JobFixture(
        serving("w1", {"site-*": "disk-1"}), active("r1", workspace="site-a"), worker_timeout_ms=10_000
    )
    engine.when(serving("w2", {"site-a": "disk-2"}))
    (explanation,) = engine.when(active(workspace="site-a")).gating.explanations
    assert explanation.startswith("worker_health") and "w1 on disk-1; w2 on disk-2" in explanation
    assert [each.workspace for each in engine.state.workers.storage_conflicts(engine.now)] == ["site-a"]
    engine.when(active("r2", workspace="site-b"))
    assert [job.request.run_id for job in engine.claim()] == ["r2"]
    assert worker_health(engine).state == "open"

    engine.wait(10)
    engine.when(serving("w1", {"site-*": "disk-1"}))
    assert [job.request.run_id for job in engine.claim()] == ["r1"]


def test_the_status_closes_the_gate_when_every_workspace_has_a_conflict():
    engine = JobFixture(serving("w1", {"site-*": "disk-1"}), serving("w2", {"site-*": "disk-2"}))
    assert (worker_health(engine).state, "different storages" in worker_health(engine).detail) == (
        "closed",
        True,
    )


@pytest.mark.parametrize(
    "other",
    [
        serving("w2", {"site-*": "disk-1"}),
        serving("w2", {"site-*": "disk-2", "site-a": "disk-1"}),
        serving("w2", {"site-a": "disk-2"}, executors=()),
        serving("w1", {"site-a": "disk-2"}),
        Heartbeat("w2", EXECUTORS),
    ],
)
def test_there_is_no_conflict_unless_two_working_workers_disagree_about_the_alias(other):
    engine = JobFixture(serving("w1", {"site-*": "disk-1"}), other)
    assert engine.when(active(workspace="site-a")).status == "waiting"


def test_the_fleet_may_give_storages_for_only_so_many_distinct_patterns():
    storages = {f"tenant{number}-*": "disk" for number in range(MAX_PATTERNS)}
    engine = JobFixture(serving("a", storages), serving("b", storages))
    with refused("overloaded", f"{MAX_PATTERNS} patterns"):
        engine.when(serving("c", {"other-*": "disk"}))
    engine.when(serving("c", {"tenant7-*": "another-disk"}))
    conflicts = engine.state.workers.storage_conflicts(engine.now)
    assert [each.workspace for each in conflicts] == ["tenant7-*"]
