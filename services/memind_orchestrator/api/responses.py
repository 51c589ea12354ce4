"""JSON responses, and the middleware that turns every exception into the documented error body."""

from aiohttp import web
from aiohttp.typedefs import Handler

from memind_orchestrator.runtime.process import log
from memind_schemas.codec import TOO_LARGE, encode
from memind_schemas.errors import HTTP_STATUS, TRANSIENT, Refusal


def json(body: bytes, status: int = 200) -> web.Response:
    return web.Response(body=body, status=status, content_type="application/json")


def error_response(refusal: Refusal) -> web.Response:
    response = json(encode(refusal.failure), HTTP_STATUS[refusal.code])
    if refusal.code in TRANSIENT:
        response.headers["Retry-After"] = "1"
    if refusal.code == "unauthorized":
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


@web.middleware
async def handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Refusal as refusal:
        return error_response(refusal)
    except web.HTTPRequestEntityTooLarge:
        return error_response(Refusal("too_large", TOO_LARGE))
    except web.HTTPNotFound:
        return error_response(Refusal("not_found", "there is no such route"))
    except web.HTTPMethodNotAllowed as error:
        allowed = error.headers["Allow"]
        response = error_response(Refusal("invalid_request", f"this route takes only {allowed}"))
        response.set_status(error.status)
        response.headers["Allow"] = allowed
        return response
    except (web.RequestPayloadError, ConnectionError):
        return error_response(
            Refusal("invalid_request", "the body is cut off, or not in the encoding it declares")
        )
    except Exception:
        resource = request.match_info.route.resource
        log.exception("request_failed", route=resource and resource.canonical)
        return error_response(Refusal("internal_error", "the request failed; see the api's log"))
