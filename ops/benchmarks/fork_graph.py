"""The graph that we and the peers run: four stages, each of one call followed by four parallel calls."""

STAGES = [(f"fork{stage}", [f"arm{stage}_{arm}" for arm in range(4)]) for stage in range(4)]
CALLS = sum(1 + len(arms) for _, arms in STAGES)
