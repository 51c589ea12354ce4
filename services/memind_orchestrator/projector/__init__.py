"""A process that keeps one read model and its projection stream up with the log."""
