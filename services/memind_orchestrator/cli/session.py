"""The verbs' client. Unlike a library, it has the process to itself, so it may cut its libraries' imports short."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from importlib import import_module
from typing import TYPE_CHECKING, Any

from memind_orchestrator.client import Client

if TYPE_CHECKING:
    from memind_orchestrator.client.http import HttpTransport
    from memind_orchestrator.client.nats import NatsTransport


class SparingClient(Client):
    def __init__(self, *, url: str | None = None, **options: Any) -> None:
        super().__init__(url=url, **options)
        self._is_plain = (url or "").lower().startswith("http://")

    @property
    def http(self) -> HttpTransport:
        """aiohttp loads every trusted certificate, twice, as it is imported. Plain HTTP has no use for them."""
        if self._is_plain and "aiohttp" not in sys.modules:
            with _meanwhile(os.environ, "SSL_CERT_FILE", os.devnull):
                import_module("aiohttp")
        return super().http

    @property
    def nats(self) -> NatsTransport:
        """nats-py imports aiohttp if it can, for WebSockets, which we never use."""
        if "nats" not in sys.modules:
            with _meanwhile(sys.modules, "aiohttp", None):
                import_module("nats")
        return super().nats


@contextmanager
def _meanwhile(table: MutableMapping[str, Any], key: str, value: object) -> Iterator[None]:
    before, table[key] = table.get(key), value
    try:
        yield
    finally:
        if before is None:
            del table[key]
        else:
            table[key] = before
