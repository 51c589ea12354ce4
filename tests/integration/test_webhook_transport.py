"""One attempt to post a message, against a receiver that the test runs."""

import ssl

import pytest
import trustme
from aiohttp import web

from memind_domain.webhooks import registry
from memind_orchestrator.api.webhooks.transport import DeliveryFailed, WebhookTransport
from memind_schemas.webhooks import Destination
from tests.webhook_receiver import receiving

pytestmark = pytest.mark.fast

SECRET = registry.secret(bytes(32))


async def failure_of(url, **options):
    async with WebhookTransport(**options) as transport:
        with pytest.raises(DeliveryFailed) as caught:
            await transport.post(Destination(url, SECRET), "msg_1", b"{}")
    return caught.value


async def test_the_address_is_used_exactly_as_given_and_the_signature_verifies():
    async with receiving() as receiver, WebhookTransport() as transport:
        receiver.secret = SECRET
        url = receiver.url.replace("127.0.0.1", "ann:p%40ss@localhost") + "/a%2Fb?sig=%7e%2F"
        await transport.post(Destination(url, SECRET), "msg_1", '{"a":"\xe9"}'.encode())
        assert await receiver.messages(1) == [{"a": "\xe9"}]
    (request,) = receiver.requests
    assert (request.target, request.headers["Authorization"]) == ("/a%2Fb?sig=%7e%2F", "Basic YW5uOnBAc3M=")


async def test_a_redirect_is_a_failure_and_is_not_followed():
    async with receiving() as receiver, receiving() as other:
        receiver.answer = lambda _: web.Response(status=307, headers={"Location": other.url})
        assert (await failure_of(receiver.url)).cause == "HTTP 307, a redirect, which is not followed"
    assert other.requests == []


@pytest.mark.parametrize(
    ("header", "seconds"), [("120", 120), ("-1", 0), ("soon", 0), ("9" * 5000, 10**9 - 1)], ids=range(4)
)
async def test_retry_after_is_read_and_the_receivers_text_is_not_kept(header, seconds):
    async with receiving() as receiver:
        receiver.answer = lambda _: web.Response(
            status=429, reason="text", text="text", headers={"Retry-After": header}
        )
        failure = await failure_of(receiver.url)
    assert (failure.cause, failure.retry_after) == ("HTTP 429", seconds)


async def test_a_receiver_that_does_not_answer_times_out():
    async with receiving() as receiver:
        receiver.answer = lambda _: None
        assert (await failure_of(receiver.url, timeout=0.2)).cause == "no answer within 0.2 s"


async def test_an_untrusted_certificate_gets_no_message():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    async with receiving(ssl=context) as receiver:
        assert (await failure_of(receiver.url)).cause == "its TLS certificate is not trusted"
    assert receiver.requests == []
