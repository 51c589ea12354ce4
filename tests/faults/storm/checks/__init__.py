"""The checker. Each check reads a `History` and yields a message for each violation that it finds."""

from tests.faults.storm.checks import effects, log, sites, state

CHECKS = (
    log.acknowledged_once,
    log.no_gap_in_portals_events,
    log.one_lease_at_a_time,
    log.within_admission_limits,
    log.chain_verifies,
    effects.one_writer_at_a_time,
    effects.native_or_orchestrator,
    effects.repeated_only_if_safe,
    effects.success_was_real,
    sites.wholly_before_or_after,
    sites.answer_matches_the_files,
    sites.no_edit_lost,
    sites.effects_made_once,
    sites.no_journal_left,
    state.read_models_equal_a_fresh_fold,
    state.subscribers_end_on_the_final_state,
    state.nothing_private_is_public,
    state.nothing_crashed,
)


def violations(history):
    """Map the name of each failed check to its first five violations."""
    return {check.__name__: found[:5] for check in CHECKS if (found := list(check(history)))}
