"""Webhooks: the registry of endpoints, the message for each event, and the delay before a retry."""
