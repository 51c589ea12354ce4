"""Examines a deployment with whatever credentials are at hand, and changes nothing in it."""
