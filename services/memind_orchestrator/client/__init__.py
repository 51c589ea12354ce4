"""A typed async client for every command, read and projection stream."""

from memind_orchestrator.client.client import Client
from memind_orchestrator.client.subscription import CursorExpired, Subscription
from memind_schemas.errors import Refusal

__all__ = ["Client", "CursorExpired", "Refusal", "Subscription"]
