"""The HTTP interface: commands pass through to the engine, and reads come from the read models."""
