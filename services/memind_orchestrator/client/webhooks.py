"""Client methods for webhook endpoints."""

import secrets
from collections.abc import Iterable

from memind_domain.webhooks import registry
from memind_orchestrator.client.base import BaseClient
from memind_schemas import commands, reads
from memind_schemas.webhooks import (
    MESSAGE_TYPES,
    AddWebhook,
    ListWebhooks,
    MessageType,
    RemoveWebhook,
    WebhookReply,
    Webhooks,
)


class WebhookCalls(BaseClient):
    async def add_webhook(self, name: str, url: str, events: Iterable[MessageType] = MESSAGE_TYPES) -> str:
        """Add an endpoint, and return the new secret that signs its messages. No read shows it again."""
        secret = registry.secret(secrets.token_bytes(32))
        await self.send(commands.ADD_WEBHOOK, AddWebhook(name, url, secret, tuple(events)))
        return secret

    async def remove_webhook(self, name: str) -> WebhookReply:
        return await self.send(commands.REMOVE_WEBHOOK, RemoveWebhook(name))

    async def list_webhooks(self) -> Webhooks:
        return await self.read(reads.LIST_WEBHOOKS, ListWebhooks())
