"""Judges handoffs against Native while a canary runs."""
