"""Exports the log, verifies its hash chain, and replays a run from it."""
