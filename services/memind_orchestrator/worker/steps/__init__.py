"""Runs the steps of plans on a worker: tool calls, model questions, transforms and scripts."""
