"""The projector process, which keeps one read model up to date with the log and publishes its changes."""
