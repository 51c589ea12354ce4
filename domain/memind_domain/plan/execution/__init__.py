"""A plan's run, as a decider: results go in, and events and steps come out."""
