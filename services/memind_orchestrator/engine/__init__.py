"""The engine, which decides commands and is the only writer of the log.

A command passes through `intake`, the `backlog` and the `writer`, which calls its handler and appends its
events. `leadership` starts all of these once this process is the leader.
"""
