"""Serves the console's static files, and sets its security headers."""

import hashlib
from collections.abc import Iterator
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

# With no trusted type allowed, the browser itself refuses to parse any string as HTML.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")


def routes() -> Iterator[web.RouteDef]:
    """One route for each file, so that a request's path is never used to access the file system."""
    for path, file in _walk(files(__package__) / "static", ""):
        if media_type := _MEDIA_TYPES.get(path.rpartition(".")[2]):
            body = file.read_bytes()
            send = partial(_send, body, media_type, hashlib.sha256(body).hexdigest()[:32])
            yield web.get(path.removesuffix("index.html"), send)


def _walk(folder: Traversable, path: str) -> Iterator[tuple[str, Traversable]]:
    for entry in folder.iterdir():
        entry_path = f"{path}/{entry.name}"
        yield from _walk(entry, entry_path) if entry.is_dir() else [(entry_path, entry)]


async def _send(body: bytes, media_type: str, etag: str, request: web.Request) -> web.Response:
    headers = {"Cache-Control": "no-cache", "ETag": f'"{etag}"'}
    if any(cached.value == etag for cached in request.if_none_match or ()):
        return web.Response(status=304, headers=headers)
    return web.Response(body=body, content_type=media_type, charset="utf-8", headers=headers)
