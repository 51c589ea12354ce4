"""Compiles and evaluates what a plan's author wrote: scripts, patterns, JSON Schemas and transforms.

The engine uses this package to check a plan at freeze, and the worker to run steps. Its libraries are slow to
import, so each is imported only when a plan needs it.
"""
