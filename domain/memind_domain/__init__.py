"""The rules. Nothing here does I/O or reads a clock or randomness: those are arguments."""
