"""A rollout widens the canary step by step. `state` folds its events, and `decide` has its rules."""
