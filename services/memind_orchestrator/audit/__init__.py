"""Proof of what happened: exporting the log, verifying it, and replaying a run from it."""
