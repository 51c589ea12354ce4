"""Delivers webhooks. It runs inside the api, so that a slow receiver cannot delay the engine."""
