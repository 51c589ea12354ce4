"""The business rules. Nothing here does I/O, reads a clock or draws random values: callers pass those in.

Each entity has a `state.py`, whose `evolve` folds its events into state, and a `decide.py`, whose functions
turn a state and a command into new events. `handlers/` connects commands to those rules.
"""
