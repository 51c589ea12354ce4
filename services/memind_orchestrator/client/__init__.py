"""A typed async client for every command, read and projection stream."""

from typing import TYPE_CHECKING

from memind_orchestrator.client.client import Client
from memind_schemas.errors import Refusal

__all__ = ["Client", "CursorExpired", "Refusal", "Subscription"]

if TYPE_CHECKING:
    from memind_orchestrator.client.subscription import CursorExpired, Subscription
else:

    def __getattr__(name):
        """Subscriptions bring the NATS library, which a program that only reads is spared."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from memind_orchestrator.client import subscription

        return getattr(subscription, name)
