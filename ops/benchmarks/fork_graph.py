"""The graph that every contender runs: four times over, one call and then four side by side."""

STAGES = [(f"fork{stage}", [f"arm{stage}_{arm}" for arm in range(4)]) for stage in range(4)]
CALLS = sum(1 + len(arms) for _, arms in STAGES)
