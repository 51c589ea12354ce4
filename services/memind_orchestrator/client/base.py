"""Sends any row of the tables of commands and reads, over whichever transport is configured."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict

from memind_orchestrator.client.http import HttpTransport
from memind_orchestrator.client.retry import retry_transient
from memind_orchestrator.settings import ClientSettings, PersonSettings, load
from memind_schemas.base import Request
from memind_schemas.codec import check_size, decode_reply, encode, long_poll_seconds
from memind_schemas.commands import Command, ReplyT, RequestT
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError
from memind_schemas.pages import Consistency
from memind_schemas.reads import QueryT, Read
from memind_schemas.roles import ROLES, Role, check_role, may_act_as

if TYPE_CHECKING:
    from memind_orchestrator.client.nats import NatsTransport

DEFAULT_TIMEOUT = 15.0
"""Long enough for a standby engine to take over."""

_ATTEMPT_SECONDS = 2.0
"""A command sent while no engine listens is never answered, so it is sent again after this long."""


class ReadOptions(TypedDict, total=False):
    consistency: Consistency


class PageOptions(ReadOptions, total=False):
    after: int | None
    limit: int


class BaseClient:
    def __init__(
        self,
        *,
        token: str,
        url: str | None = None,
        nats_url: str | None = None,
        role: Role = "service",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        """Commands use `nats_url` if given, and otherwise `url`. Reads need `url`, and streams `nats_url`.

        A call is retried for up to `timeout` seconds. Nothing connects until the first one.
        """
        token = token.strip()  # one read from a file ends in a newline
        self.token = token
        self.role = role
        self.timeout = timeout
        self._http = HttpTransport(url, token) if url else None
        self._nats_url = nats_url
        self._nats: NatsTransport | None = None

    @classmethod
    def from_env(
        cls, role: Role = "service", *, data_dir: Path | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> Self:
        """A client for the deployment that the environment names, or else for the local stack."""
        settings = load(ClientSettings, data_dir)
        if not (settings.url or settings.nats_url):
            raise SetupError(
                f"no deployment is known: run `memind-orchestrator up`, or set {SETTING_PREFIX}URL"
            )
        # A person's token comes first, so that the log names them. No worker or agent may pass for them.
        if role not in ("worker", "agent") and (own := load(PersonSettings, data_dir).token):
            return cls(token=own.get_secret_value(), url=settings.url, role=role, timeout=timeout)
        for held in ROLES:
            if may_act_as(held, role) and (token := settings.token(held)):
                return cls(
                    token=token, url=settings.url, nats_url=settings.nats_url, role=held, timeout=timeout
                )
        wanted = next(held for held in ROLES if may_act_as(held, role))
        raise SetupError(f"{SETTING_PREFIX}{wanted.upper()}_TOKEN: is not set")

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for transport in (self._http, self._nats):
            if transport:
                await transport.close()

    @property
    def http(self) -> HttpTransport:
        if self._http is None:
            raise SetupError(f"this call needs the api: pass `url`, or set {SETTING_PREFIX}URL")
        return self._http

    @property
    def nats(self) -> NatsTransport:
        if self._nats is None:
            if not self._nats_url:
                raise SetupError(
                    f"this call needs the broker: pass `nats_url`, or set {SETTING_PREFIX}NATS_URL"
                )
            from memind_orchestrator.client.nats import (
                NatsTransport,  # a program that only reads is spared it
            )

            self._nats = NatsTransport(self._nats_url, self.role, self.token)
        return self._nats

    async def send(self, command: Command[RequestT, ReplyT], request: RequestT) -> ReplyT:
        return await self.send_json(command, _encode(request))

    async def send_json(self, command: Command[Any, ReplyT], body: bytes) -> ReplyT:
        """The same for a request that is JSON already."""
        check_size(len(body))
        if self._nats_url:
            check_role(self.role, command.role)  # the broker would drop it without a word
        held = long_poll_seconds(body, command.request)

        async def attempt(left: float) -> ReplyT:
            if self._nats_url:
                reply = await self.nats.send(command.name, body, min(left, held + _ATTEMPT_SECONDS))
            else:
                reply = await self.http.send(command.route, body, left)
            return decode_reply(reply, command.reply)

        return await retry_transient(attempt, held + self.timeout)

    async def read(self, read: Read[QueryT, ReplyT], query: QueryT) -> ReplyT:
        check_size(len(_encode(query)))

        async def attempt(left: float) -> ReplyT:
            return decode_reply(await self.http.get(read.path, query, left), read.reply)

        return await retry_transient(attempt, self.timeout)


def _encode(request: Request) -> bytes:
    try:
        return encode(request)
    except UnicodeEncodeError:
        raise Refusal("invalid_request", "a field holds a lone surrogate, which is not text") from None
