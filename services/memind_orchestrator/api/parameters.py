"""Reads the parameters in a request's URL."""

from collections.abc import Mapping

from aiohttp import web

from memind_schemas.errors import Refusal


def query_of(request: web.Request, path: Mapping[str, str] | None = None) -> dict[str, str]:
    """The query's parameters, with those of `path`. Keeping one of two values would drop a filter silently."""
    parameters = dict(path or {})
    for name, value in request.query.items():
        if parameters.setdefault(name, value) != value:
            raise Refusal("invalid_request", f"{name!r} is given twice")
    return parameters
