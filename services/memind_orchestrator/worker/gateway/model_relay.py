"""Relays a program's model calls to the provider, adding the real key, and records them in a ledger."""

import asyncio
import hmac
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import msgspec
from aiohttp import web
from yarl import URL

from memind_orchestrator.worker.assignment import (
    MODEL_FAILED,
    MODEL_REJECTED,
    MODEL_UNAUTHORIZED,
    TOKEN_LIMIT,
    JobEnded,
)
from memind_orchestrator.worker.gateway.calls import CallFailure, CallLedger
from memind_orchestrator.worker.gateway.replies import ChatReply, EventSplitter, Reply, event_data, parse_json
from memind_orchestrator.worker.gateway.requests import ROUTES, RefusedRequest, Route, check_request
from memind_orchestrator.worker.model_endpoint import ModelEndpoint
from memind_orchestrator.worker.redaction import MASK

MAX_BODY_BYTES = 32 * 1024 * 1024
"""The size limit for a request, for a reply that is not streamed, and for one event of a stream."""
MAX_CONCURRENT_CALLS = 8
_REQUEST_HEADERS = ("Accept", "User-Agent", "Anthropic-Version", "Anthropic-Beta", "OpenAI-Beta")
_REPLY_HEADERS = (
    "Content-Type",
    "Retry-After",
    "Retry-After-Ms",
    "X-Should-Retry",
    "Request-Id",
    "X-Request-Id",
)


class _BrokenReply(Exception):
    """The provider's reply cannot be relayed to its end."""


class ModelRelay:
    def __init__(
        self,
        upstream: ModelEndpoint,
        session: aiohttp.ClientSession,
        launch_key: str,
        ledger: CallLedger,
        note_refusal: Callable[[str], None],
    ) -> None:
        self._upstream = upstream
        self._session = session
        self._launch_key = launch_key.encode()
        self._ledger = ledger
        self._note_refusal = note_refusal
        self._not_before = 0.0
        # Usage is known only after a call. With one call at a time, a cap is passed by one call at most.
        self._slots = asyncio.Semaphore(1 if ledger.budget.is_capped else MAX_CONCURRENT_CALLS)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        key = request.headers.get("X-Api-Key") or request.headers.get("Authorization", "").removeprefix(
            "Bearer "
        )
        if not hmac.compare_digest(key.encode(errors="replace"), self._launch_key):
            self._note_refusal("refused a model call without this attempt's key")
            return _error(401, "the key is not this attempt's")
        route = ROUTES.get(request.path)
        if request.method != "POST" or route is None or route.wire_format != self._upstream.wire_format:
            self._note_refusal(f"refused {request.method} {request.raw_path:.200}: not an inference route")
            return _error(404, "the gateway relays only inference routes")
        async with self._slots:
            # Aider, for one, ignores Retry-After, and would use up its retries too early.
            if (wait := self._not_before - time.monotonic()) > 0:
                await asyncio.sleep(wait)
            try:
                return await self._relay(request, route)
            except JobEnded:
                return _error(402, "the job has ended, or has reached its cap")

    async def _relay(self, request: web.BaseRequest, route: Route) -> web.StreamResponse:
        number = self._ledger.begin() if route.reply else None
        call = _Call(request, self._upstream, route)
        try:
            return await call.run(self._session)
        finally:
            self._not_before = max(self._not_before, time.monotonic() + call.retry_after)
            if number is not None:
                if call.billed_request_bytes:
                    self._ledger.charge(call.reply, call.billed_request_bytes)
                self._ledger.finish(number, call.reply.text if call.reply.complete else "", call.failure)


class _Call:
    """One request and its reply. If the program hangs up, `run` is cancelled, and so is the provider's work."""

    def __init__(self, request: web.BaseRequest, upstream: ModelEndpoint, route: Route) -> None:
        self.reply: Reply = (route.reply or ChatReply)()
        self.billed_request_bytes = 0
        """The size of the request, once the provider may charge for it."""
        self.retry_after = 0.0
        self._request = request
        self._upstream = upstream
        self._route = route
        self._failure: CallFailure | None = None
        self._stream: web.StreamResponse | None = None
        self._hide_usage = False

    @property
    def failure(self) -> CallFailure | None:
        if self.reply.error:
            return CallFailure(MODEL_FAILED, f"the model's reply held an error: {self.reply.error:.1000}")
        if self.reply.hit_token_limit:
            return CallFailure(TOKEN_LIMIT, "the model's reply reached its limit on tokens")
        if self.reply.complete:
            return None
        return self._failure or CallFailure(MODEL_FAILED, "a model call ended before its reply was complete")

    async def run(self, session: aiohttp.ClientSession) -> web.StreamResponse:
        try:
            content = self._encode(check_request(await self._read_request(), self._upstream.name))
        except RefusedRequest as refusal:
            self._failure = CallFailure(MODEL_REJECTED, f"refused a model call: {refusal}")
            return _error(400, f"refused by the gateway: {refusal}")
        self.billed_request_bytes = len(content)
        try:
            async with session.post(
                self._url(), data=content, headers=self._headers(), allow_redirects=False
            ) as answer:
                return await self._relay_answer(answer)
        except (
            aiohttp.ClientConnectorError,
            aiohttp.ConnectionTimeoutError,
            aiohttp.ClientHttpProxyError,
        ) as error:
            self.billed_request_bytes = 0
            # The text of a proxy's refusal would show the proxy's password.
            cause = (
                f"the proxy answered {error.status}"
                if isinstance(error, aiohttp.ClientHttpProxyError)
                else error
            )
            return self._fail(502, f"the model cannot be reached: {cause}")
        except TimeoutError:
            return self._fail(504, "the model sent nothing for model_timeout_seconds")
        except (aiohttp.ClientError, ConnectionError, _BrokenReply) as error:
            cause = str(error) if isinstance(error, _BrokenReply) else type(error).__name__
            return self._fail(502, f"the model's reply broke off: {cause}")

    async def _read_request(self) -> bytes:
        try:
            return await _read_all(self._request.content)
        except _BrokenReply:
            raise RefusedRequest(f"the request is larger than {MAX_BODY_BYTES} bytes") from None

    def _encode(self, body: dict[str, Any]) -> bytes:
        """Re-encode the body, so that a repeated field cannot make the provider read an unchecked value."""
        # Mistral always reports a stream's usage, and refuses the option.
        if isinstance(self.reply, ChatReply) and body.get("stream") and self._upstream.provider != "mistral":
            options = body["stream_options"] if isinstance(body.get("stream_options"), dict) else {}
            self._hide_usage = not options.get("include_usage")
            body["stream_options"] = options | {"include_usage": True}
        return msgspec.json.encode(body)

    def _url(self) -> URL:
        base = URL(self._upstream.base_url)
        return base.with_path(base.path.rstrip("/") + self._route.path, keep_query=True)

    def _headers(self) -> dict[str, str]:
        headers = _pick(self._request.headers, _REQUEST_HEADERS) | {"Content-Type": "application/json"}
        if self._upstream.key and self._route.wire_format == "anthropic":
            headers["X-Api-Key"] = self._upstream.key
        elif self._upstream.key:
            headers["Authorization"] = f"Bearer {self._upstream.key}"
        return headers

    async def _relay_answer(self, answer: aiohttp.ClientResponse) -> web.StreamResponse:
        headers = _pick(answer.headers, _REPLY_HEADERS)
        if answer.status >= 300:
            self.billed_request_bytes = 0
            self.retry_after = retry_after_seconds(answer.headers.get("Retry-After", ""))
            content = await _read_all(answer.content)
            if self._upstream.key:  # an error may quote it
                content = content.replace(self._upstream.key.encode(), MASK)
            self._failure = _failure_of(answer.status, content)
        elif answer.content_type == "text/event-stream":
            return await self._relay_stream(answer, headers)
        else:
            content = await _read_all(answer.content)
            self.reply.read(parse_json(content))
        return web.Response(status=answer.status, body=content, headers=headers)

    async def _relay_stream(
        self, answer: aiohttp.ClientResponse, headers: dict[str, str]
    ) -> web.StreamResponse:
        self._stream = stream = web.StreamResponse(status=answer.status, headers=headers)
        await stream.prepare(self._request)
        splitter = EventSplitter()
        async for chunk in answer.content.iter_any():
            events = [event for event in splitter.feed(chunk) if self._read_event(event)]
            if len(splitter.unfinished) > MAX_BODY_BYTES:
                raise _BrokenReply(f"an event is larger than {MAX_BODY_BYTES} bytes")
            await stream.write(b"".join(events) if self._hide_usage else chunk)
        if self._read_event(bytes(splitter.unfinished)) and self._hide_usage:
            await stream.write(splitter.unfinished)
        if not (self.reply.complete or self.reply.error):
            raise _BrokenReply("its last event is missing")
        return stream

    def _read_event(self, event: bytes) -> bool:
        """Return whether to relay the event. A usage-only chunk can crash a program that did not ask for it."""
        self.reply.read(data := event_data(event))
        return not (isinstance(data, dict) and data.get("usage") and not data.get("choices"))

    def _fail(self, status: int, explanation: str) -> web.StreamResponse:
        self._failure = CallFailure(MODEL_FAILED, explanation)
        if self._stream is None:
            return _error(status, explanation)
        if self._request.transport:
            self._request.transport.close()  # with no last chunk, so the program sees that the stream broke
        return self._stream


def _failure_of(status: int, content: bytes) -> CallFailure:
    explanation = f"the model answered {status}: {content.decode(errors='replace')!r:.1000}"
    match status, parse_json(content):
        case 401 | 403, _:
            return CallFailure(MODEL_UNAUTHORIZED, explanation, is_final=True)
        case (402 | 404, _) | (429, {"error": {"code": "insufficient_quota"}}):
            return CallFailure(MODEL_REJECTED, explanation, is_final=True)
    # After a 400 an agent may shorten its history and go on.
    is_transient = status in (408, 409, 429) or status >= 500
    return CallFailure(MODEL_FAILED if is_transient else MODEL_REJECTED, explanation)


def retry_after_seconds(header: str) -> float:
    """The delay in seconds. The `Retry-After` header holds either seconds or a date."""
    with suppress(ValueError):
        return float(header)
    with suppress(ValueError):
        return parsedate_to_datetime(header).timestamp() - time.time()
    return 0


async def _read_all(stream: aiohttp.StreamReader) -> bytes:
    content = bytearray()
    async for chunk in stream.iter_any():
        content += chunk
        if len(content) > MAX_BODY_BYTES:
            raise _BrokenReply(f"it is larger than {MAX_BODY_BYTES} bytes")
    return bytes(content)


def _pick(headers: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


def _error(status: int, message: str) -> web.Response:
    """Build an error response that both OpenAI's and Anthropic's clients can read."""
    kind = "api_error" if status >= 500 else "invalid_request_error"
    return web.json_response({"type": "error", "error": {"type": kind, "message": message}}, status=status)
