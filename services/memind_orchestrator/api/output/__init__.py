"""The live output of jobs: `routes` serves it, and `reader` reads it from a cursor."""
