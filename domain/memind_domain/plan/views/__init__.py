"""Renders plans and their runs for people and agents."""
