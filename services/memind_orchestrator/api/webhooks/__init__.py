"""Delivers webhooks. It runs inside the api, so that no receiver can cost the engine anything."""
