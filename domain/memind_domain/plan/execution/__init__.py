"""Runs an approved plan: `decide` turns step results into events and new steps, and `state` folds the events."""
