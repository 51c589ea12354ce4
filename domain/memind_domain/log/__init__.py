"""The event log: streams, the fold from events to state, the hash chain, and replay."""
