"""The live output of jobs: `routes` serves it, `reader` reads it from a cursor, and `changes` wakes followers."""
