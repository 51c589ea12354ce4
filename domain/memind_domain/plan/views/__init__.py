"""A plan as people and agents read it."""
