"""The evidence from shadow and canary runs: what Portal reported, the metrics over it, and readiness.

An event is folded into its run's `RunEvidence` (run_evidence.py). That gives `CounterDelta`s (deltas.py),
which are added to time-bucketed `Rollup`s (rollup.py). The rollups of a `Window` (window.py) are summed into
metrics (figures.py) and into the readiness verdict (checks.py, readiness.py).
"""
