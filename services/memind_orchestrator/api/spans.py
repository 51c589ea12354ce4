"""Traces each request. A span is named after the route, because the path may contain a caller's id."""

from aiohttp import web
from aiohttp.typedefs import Handler

from memind_orchestrator.runtime import tracing


@web.middleware
async def traced(request: web.Request, handler: Handler) -> web.StreamResponse:
    resource = request.match_info.route.resource
    if resource is None or not resource.canonical.startswith("/v1/"):
        return await handler(request)
    with tracing.current_span(
        f"{request.method} {resource.canonical}", "SERVER", request.headers.get(tracing.HEADER)
    ) as span:
        assert span is not None
        response = await handler(request)
        span.set_attributes({"http.route": resource.canonical, "http.response.status_code": response.status})
        if response.status >= 500:
            tracing.mark_failed(span, str(response.status))
        return response
