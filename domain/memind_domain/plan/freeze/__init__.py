"""The checks that a plan must pass to be frozen for review. `validation` runs them all."""
