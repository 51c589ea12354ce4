"""Webhooks: the registry of endpoints, the messages that events give, and when a failed one is sent again."""
