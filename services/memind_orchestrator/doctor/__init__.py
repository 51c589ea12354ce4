"""Checks a deployment with whichever credentials are configured, without changing it."""
