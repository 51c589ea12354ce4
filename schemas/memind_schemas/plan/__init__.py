"""Plans: graphs of tool calls that an agent stages, a person approves, and workers run."""
