"""The client's base class: configuration, transports and retries."""

from pathlib import Path
from typing import Any, Self, TypedDict

from memind_orchestrator.client.http import HttpTransport
from memind_orchestrator.client.nats import NatsTransport
from memind_orchestrator.client.retry import retry_transient
from memind_orchestrator.settings import ClientSettings, PersonSettings, load
from memind_schemas.base import Request
from memind_schemas.codec import check_size, decode_reply, encode, long_poll_seconds
from memind_schemas.commands import Command, ReplyT, RequestT
from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError
from memind_schemas.pages import Consistency
from memind_schemas.reads import QueryT, Read
from memind_schemas.roles import ROLES, Role, check_role, may_act_as

DEFAULT_TIMEOUT = 15.0
"""Long enough for a standby engine to take over."""

_ATTEMPT_SECONDS = 2.0
"""The timeout of one attempt over NATS. A command that is sent while no engine listens is never answered."""


class ReadOptions(TypedDict, total=False):
    consistency: Consistency


class PageOptions(ReadOptions, total=False):
    after: int | None
    limit: int


class BaseClient:
    """Sends any command or read over the configured transport, and retries transient failures."""

    def __init__(
        self,
        *,
        token: str,
        url: str | None = None,
        nats_url: str | None = None,
        role: Role = "service",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        """Configure a client. Nothing connects until the first call.

        Commands use `nats_url` if it is given, and otherwise `url`. Reads need `url`, and subscriptions need
        `nats_url`. A call is retried for up to `timeout` seconds.
        """
        token = token.strip()  # a token that was read from a file ends in a newline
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
        """Create a client for the deployment that the environment names, or else for the local stack."""
        settings = load(ClientSettings, data_dir)
        if not (settings.url or settings.nats_url):
            raise SetupError(
                f"no deployment is known: run `memind-orchestrator up`, or set {SETTING_PREFIX}URL"
            )
        # A personal token comes first, so that the log names the person. Workers and agents never use it.
        if role not in ("worker", "agent") and (personal := load(PersonSettings, data_dir).token):
            return cls(token=personal.get_secret_value(), url=settings.url, role=role, timeout=timeout)
        for shared in ROLES:
            if may_act_as(shared, role) and (token := settings.token(shared)):
                return cls(
                    token=token, url=settings.url, nats_url=settings.nats_url, role=shared, timeout=timeout
                )
        wanted = next(shared for shared in ROLES if may_act_as(shared, role))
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
            self._nats = NatsTransport(self._nats_url, self.role, self.token)
        return self._nats

    async def send(self, command: Command[RequestT, ReplyT], request: RequestT) -> ReplyT:
        return await self.send_json(command, encode_request(request))

    async def send_json(self, command: Command[Any, ReplyT], body: bytes) -> ReplyT:
        """Send a command whose request is already encoded as JSON."""
        check_size(len(body), command.request)
        if self._nats_url:
            check_role(self.role, command.role)  # the broker would drop a forbidden command silently
        long_poll = long_poll_seconds(body, command.request)

        async def attempt(left: float) -> ReplyT:
            if self._nats_url:
                reply = await self.nats.send(command.name, body, min(left, long_poll + _ATTEMPT_SECONDS))
            else:
                reply = await self.http.send(command.route, body, left)
            return decode_reply(reply, command.reply)

        return await retry_transient(attempt, long_poll + self.timeout)

    async def read(self, read: Read[QueryT, ReplyT], query: QueryT, wait_seconds: float = 0) -> ReplyT:
        """`wait_seconds` is how long the query asks the api to wait, which the timeout does not count."""
        check_size(len(body := encode_request(query)))

        async def attempt(left: float) -> ReplyT:
            if read.method == "POST":
                return decode_reply(await self.http.call("POST", read.path, body, left), read.reply)
            return decode_reply(await self.http.get(read.path, query, left), read.reply)

        return await retry_transient(attempt, wait_seconds + self.timeout)


def encode_request(request: Request) -> bytes:
    try:
        return encode(request)
    except UnicodeEncodeError:
        raise Refusal("invalid_request", "a field holds a lone surrogate, which is not text") from None
