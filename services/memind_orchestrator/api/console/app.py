"""The console's routes: log-in, and the rows of the tables of reads and commands, by name.

A name stands in for a row's path because a browser would rewrite an id such as `..` in one.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from memind_orchestrator.api import responses
from memind_orchestrator.api.access import CALLER, Authenticator
from memind_orchestrator.api.console import files
from memind_orchestrator.api.console.sessions import LIFETIME, Sessions
from memind_orchestrator.api.sse import SseConnection, SseConnections
from memind_orchestrator.store import reading
from memind_orchestrator.store.database import Database
from memind_schemas.codec import encode
from memind_schemas.commands import COMMANDS, Command
from memind_schemas.errors import Refusal
from memind_schemas.reads import READS, Read
from memind_schemas.roles import Caller, may_act_as

PATH = "/console"
COOKIE = "memind_console"
CSRF_HEADER = "Memind-Console"
CHANGE_SECONDS = 0.5

# Only what the pages do. Above all, a session cannot issue a token that would outlive it.
_OFFERED = (
    "run.cancel",
    "run.resume",
    "routing.",
    "plan.get",
    "plan.status",
    "review.approve",
    "review.reject",
    "workspace.release",
)
_COMMANDS = {name: row for name, row in COMMANDS.items() if name.startswith(_OFFERED)}
_READS = {row.query.__name__: row for row in READS}


class Console:
    def __init__(
        self, database: Database, access: Authenticator, sessions: Sessions, connections: SseConnections
    ) -> None:
        self._database = database
        self._access = access
        self._sessions = sessions
        self._connections = connections

    def mount(
        self,
        parent: web.Application,
        read: Callable[[Read[Any, Any], web.Request], Awaitable[web.Response]],
        relay: Callable[[Command[Any, Any], web.Request], Awaitable[web.Response]],
    ) -> None:
        guarded: list[tuple[str, str, Handler]] = [
            ("GET", "session", self._describe),
            ("DELETE", "session", self._log_out),
            ("GET", "changes", self._changes),
            *(("GET", f"reads/{name}", partial(read, row)) for name, row in _READS.items()),
            *(("POST", f"commands/{name}", partial(relay, row)) for name, row in _COMMANDS.items()),
        ]
        app = web.Application(middlewares=[_refuse_other_sites])
        app.on_response_prepare.append(files.add_security_headers)
        app.add_routes(files.routes())
        app.router.add_post("/api/session", self._log_in)
        for method, path, handler in guarded:
            app.router.add_route(method, f"/api/{path}", partial(self._in_session, handler))
        for entrance in ("/", PATH):
            parent.router.add_get(entrance, _enter)
        parent.add_subapp(PATH, app)

    async def _in_session(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        request[CALLER] = await self._sessions.caller(_cookie(request))
        return await handler(request)

    async def _log_in(self, request: web.Request) -> web.Response:
        self._access.require_role(request, "auditor")
        response = await self._describe(request)
        response.set_cookie(
            COOKIE,
            await self._sessions.open(request[CALLER]),
            max_age=int(LIFETIME.total_seconds()),
            path=PATH,
            httponly=True,
            samesite="Strict",
            # The browser says how it came, so no proxy that ends TLS has to.
            secure=request.secure or request.headers.get("Origin", "").startswith("https:"),
        )
        return response

    async def _log_out(self, request: web.Request) -> web.Response:
        await self._sessions.close(_cookie(request))
        response = responses.json(b"{}")
        response.del_cookie(COOKIE, path=PATH)
        return response

    async def _describe(self, request: web.Request) -> web.Response:
        caller: Caller = request[CALLER]
        needs = {name: row.role for rows in (_READS, _COMMANDS) for name, row in rows.items()}
        may = [name for name, role in needs.items() if may_act_as(caller.role, role)]
        return responses.json(encode({"name": caller.actor, "role": caller.role, "may": may}))

    async def _changes(self, request: web.Request) -> web.StreamResponse:
        """Says that the log has grown, and no more. A page reads what it shows, however much has happened."""

        async def watch(connection: SseConnection) -> None:
            told = None
            while True:
                async with self._database.connection() as db:
                    position = await reading.head_position(db)
                if position != told:
                    await connection.send("change", {"position": (told := position)})
                await asyncio.sleep(CHANGE_SECONDS)

        async def beat(connection: SseConnection) -> None:
            await self._sessions.caller(_cookie(request))
            await connection.send("beat", {})

        return await self._connections.serve(request, watch, beat)


@web.middleware
async def _refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Another origin cannot send our header without a preflight, and the api grants none."""
    if request.method not in ("GET", "HEAD") and (
        CSRF_HEADER not in request.headers
        or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
    ):
        raise Refusal("forbidden", "only the console's own pages may send this; programs use /v1")
    return await handler(request)


async def _enter(request: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": f"{PATH}/"})


def _cookie(request: web.Request) -> str:
    return request.cookies.get(COOKIE, "")
