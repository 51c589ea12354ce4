"""The console's routes: log-in, log-out, change notifications, and reads and commands by name.

The console calls reads and commands by name, not by their /v1 paths, because a browser would normalise an id such
as `..` in a path.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from memind_orchestrator.api import responses
from memind_orchestrator.api.access import CALLER, RECHECK_ACCESS, TOKEN_DIGEST, require_role
from memind_orchestrator.api.artifacts import ArtifactRoutes
from memind_orchestrator.api.changes import LOG_HEAD, ChangePoller, read_log_head
from memind_orchestrator.api.console import files
from memind_orchestrator.api.console.layout import GraphLayout
from memind_orchestrator.api.console.queries import QUERIES, ConsoleQuery
from memind_orchestrator.api.console.sessions import LIFETIME, Sessions
from memind_orchestrator.api.console.vocabulary import VOCABULARY
from memind_orchestrator.api.output.routes import OutputRoutes
from memind_orchestrator.api.queries.context import QueryContext
from memind_orchestrator.api.sse import SseConnection, SseConnections
from memind_orchestrator.store import reading
from memind_schemas.codec import decode, encode, max_bytes
from memind_schemas.commands import COMMANDS, Command
from memind_schemas.errors import Refusal
from memind_schemas.reads import READS, Read
from memind_schemas.roles import Caller, may_act_as

PATH = "/console"
COOKIE = "memind_console"
CSRF_HEADER = "Memind-Console"
POLL_SECONDS = 0.5

# A session must not make what would outlive it and give access: a token, or a webhook.
_OPERATING_COMMANDS = (
    "gates.set",
    "guard.reopen",
    "portal.acknowledge",
    "restore.",
    "rollout.",
    "routing.",
    "run.cancel",
    "run.resolve",
    "run.result",
    "run.resume",
    "run.withdraw",
    "token.revoke",
    "webhook.remove",
    "workspace.release",
)
_COMMANDS = {
    name: row
    for name, row in COMMANDS.items()
    if name.startswith(_OPERATING_COMMANDS) or row.role in ("plan_reader", "result_reader", "reviewer")
}
_READS = {row.query.__name__: row for row in READS}


class Console:
    """Mounts the console on the api's application."""

    def __init__(self, context: QueryContext, sessions: Sessions, connections: SseConnections) -> None:
        self._context = context
        self._sessions = sessions
        self._connections = connections
        self.changes = ChangePoller(context.database, read_log_head, POLL_SECONDS)

    def mount(
        self,
        parent: web.Application,
        read: Callable[[Read[Any, Any], web.Request], Awaitable[web.Response]],
        relay: Callable[[Command[Any, Any], web.Request], Awaitable[web.Response]],
        artifacts: ArtifactRoutes,
        output: OutputRoutes,
    ) -> None:
        session_routes: list[tuple[str, str, Handler]] = [
            ("GET", "session", self._describe),
            ("DELETE", "session", self._log_out),
            ("GET", "changes", self._changes),
            ("GET", "artifact", artifacts.fetch),
            ("GET", "output", output.follow),
            ("POST", "layout", GraphLayout().serve),
            *((row.method, f"reads/{name}", partial(read, row)) for name, row in _READS.items()),
            *(("POST", f"commands/{name}", partial(relay, row)) for name, row in _COMMANDS.items()),
            *(("POST", f"queries/{name}", partial(self._query, row)) for name, row in QUERIES.items()),
        ]
        app = web.Application(middlewares=[_refuse_other_sites])
        app.on_response_prepare.append(files.add_security_headers)
        app.add_routes(files.routes())
        app.router.add_post("/api/session", self._log_in)
        for method, path, handler in session_routes:
            app.router.add_route(method, f"/api/{path}", partial(self._in_session, handler))
        for root in ("/", PATH):
            parent.router.add_get(root, _redirect_to_console)
        parent.add_subapp(PATH, app)

    async def _in_session(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        cookie = _cookie(request)
        request[CALLER], request[TOKEN_DIGEST] = await self._sessions.find(cookie)
        request[RECHECK_ACCESS] = lambda: self._sessions.find(cookie)
        return await handler(request)

    async def _query(self, query: ConsoleQuery, request: web.Request) -> web.Response:
        require_role(request, query.role)
        body = await request.clone(client_max_size=max_bytes(query.request) + 1).read()
        return responses.json(encode(await query.answer(decode(body, query.request), self._context)))

    async def _log_in(self, request: web.Request) -> web.Response:
        require_role(request, "auditor")
        response = await self._describe(request)
        response.set_cookie(
            COOKIE,
            await self._sessions.open(request[CALLER], request[TOKEN_DIGEST]),
            max_age=int(LIFETIME.total_seconds()),
            path=PATH,
            httponly=True,
            samesite="Strict",
            # Origin shows whether the browser used HTTPS, even behind a proxy that terminates TLS.
            secure=request.secure or request.headers.get("Origin", "").startswith("https:"),
        )
        return response

    async def _log_out(self, request: web.Request) -> web.Response:
        await self._sessions.close(_cookie(request))
        response = responses.json(b"{}")
        response.del_cookie(COOKIE, path=PATH)
        return response

    async def _describe(self, request: web.Request) -> web.Response:
        """Return who is logged in, the names of the reads and commands that they may use, and the vocabulary."""
        caller: Caller = request[CALLER]
        needs = {name: row.role for rows in (_READS, _COMMANDS, QUERIES) for name, row in rows.items()}
        may = [name for name, role in needs.items() if may_act_as(caller.role, role)]
        return responses.json(
            encode({"name": caller.actor, "role": caller.role, "may": may, "vocabulary": VOCABULARY})
        )

    async def _changes(self, request: web.Request) -> web.StreamResponse:
        """Send an event with the log's position whenever it grows. The page then reloads its own data."""

        async def watch(connection: SseConnection) -> None:
            with self.changes.watch(LOG_HEAD) as changed:
                while True:
                    async with self._context.database.connection() as db:
                        position = await reading.head_position(db)
                    await connection.send("change", {"position": position})
                    await changed.wait()
                    changed.clear()

        async def keepalive(connection: SseConnection) -> None:
            await connection.send("beat", {})

        return await self._connections.serve(request, watch, keepalive)


@web.middleware
async def _refuse_other_sites(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Protect against CSRF. Another origin needs a CORS preflight to send the header, and the api allows none."""
    if request.method not in ("GET", "HEAD") and (
        CSRF_HEADER not in request.headers
        or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
    ):
        raise Refusal("forbidden", "only the console's own pages may send this; programs use /v1")
    return await handler(request)


async def _redirect_to_console(request: web.Request) -> web.Response:
    return web.Response(status=302, headers={"Location": f"{PATH}/"})


def _cookie(request: web.Request) -> str:
    return request.cookies.get(COOKIE, "")
