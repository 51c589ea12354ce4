"""Signs a message as Standard Webhooks describes, and makes one attempt to post it."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from standardwebhooks import Webhook
from yarl import URL

from memind_orchestrator.runtime.process import now
from memind_schemas.webhooks import Destination

TIMEOUT_SECONDS = 15.0


class DeliveryFailed(Exception):
    """The receiver did not accept a message. `cause` quotes neither the address nor the receiver's text."""

    def __init__(self, cause: str, retry_after: int = 0) -> None:
        super().__init__(cause)
        self.cause = cause
        self.retry_after = retry_after


class WebhookTransport:
    """One endpoint's connection. It follows no redirect, keeps no cookie and reads no response body."""

    def __init__(self, timeout: float = TIMEOUT_SECONDS) -> None:
        self._timeout = timeout
        self._resolver = _OwnThreadResolver()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=self._resolver),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(total=timeout),
            headers={"Content-Type": "application/json", "User-Agent": "memind-orchestrator"},
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._resolver.close()

    async def post(self, destination: Destination, message_id: str, body: bytes) -> None:
        time = now()
        headers = {
            "webhook-id": message_id,
            "webhook-timestamp": str(int(time.timestamp())),
            "webhook-signature": Webhook(destination.secret).sign(message_id, time, body),
        }
        try:
            url = URL(destination.url, encoded=True)  # as it was given: its query may be signed
            async with self._session.post(url, data=body, headers=headers, allow_redirects=False) as response:
                status, retry_after = response.status, response.headers.get("Retry-After", "")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise DeliveryFailed(self._cause(error)) from None
        if not 200 <= status < 300:
            note = ", a redirect, which is not followed" if 300 <= status < 400 else ""
            raise DeliveryFailed(
                f"HTTP {status}{note}", int(retry_after[:9]) if retry_after.isdecimal() else 0
            )

    def _cause(self, error: Exception) -> str:
        match error:
            case TimeoutError():
                return f"no answer within {self._timeout:g} s"
            case aiohttp.ClientConnectorCertificateError():
                return "its TLS certificate is not trusted"
            case aiohttp.ClientSSLError():
                return "the TLS handshake failed"
            case aiohttp.ClientConnectorDNSError():
                return "its host name does not resolve"
            case aiohttp.ClientConnectorError():
                return "cannot connect"
            case ValueError():
                return "its address is not valid"
        return "the connection ended without an HTTP response"


class _OwnThreadResolver(AbstractResolver):
    """Looks up names in its own thread. In the loop's shared pool, a lookup that hangs would block other work."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        found = await asyncio.wrap_future(
            self._thread.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        )
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(address[0]), port=port, family=kind, proto=proto, flags=flags
            )
            for kind, _, proto, _, address in found
        ]

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
