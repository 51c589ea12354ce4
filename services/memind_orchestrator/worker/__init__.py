"""Turns a started job into its outcome, by way of an adapter."""
