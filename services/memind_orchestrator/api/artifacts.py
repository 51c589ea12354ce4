"""Routes that upload and download artifacts."""

import hashlib

from aiohttp import web

from memind_domain import job
from memind_orchestrator.api import responses
from memind_orchestrator.api.access import require_role
from memind_orchestrator.api.leases import send_under_lease
from memind_orchestrator.broker.reconnecting import ReconnectingConnection
from memind_orchestrator.store import artifacts
from memind_orchestrator.store.database import Database
from memind_schemas import commands
from memind_schemas.base import Request
from memind_schemas.codec import decode_parameters, encode
from memind_schemas.errors import Refusal
from memind_schemas.execution import ARTIFACT_PATH, INPUT_PATH, MAX_ARTIFACT_BYTES, UPLOAD_PATH
from memind_schemas.fields import Id, Sha256

_TOO_LARGE = f"an artifact is at most {MAX_ARTIFACT_BYTES} bytes"


class _ArtifactKey(Request):
    job_id: Id
    sha256: Sha256


class ArtifactRoutes:
    """Workers upload artifacts and download inputs under a live lease. Services download any artifact,
    and a plan's authors and reviewers those of its steps.
    """

    def __init__(self, database: Database, broker: ReconnectingConnection) -> None:
        self._database = database
        self._broker = broker
        self.routes = [
            ("PUT", UPLOAD_PATH, self._upload),
            ("GET", INPUT_PATH, self._fetch_input),
            ("GET", ARTIFACT_PATH, self.fetch),
        ]

    async def _upload(self, request: web.Request) -> web.Response:
        caller = require_role(request, "worker")
        if (request.content_length or 0) > MAX_ARTIFACT_BYTES:
            raise Refusal("too_large", _TOO_LARGE)
        try:
            content = await request.clone(client_max_size=MAX_ARTIFACT_BYTES + 1).read()
        except web.HTTPRequestEntityTooLarge:
            raise Refusal("too_large", _TOO_LARGE) from None
        digest = hashlib.sha256(content).hexdigest()
        description = {
            **request.match_info,
            "mediaType": request.content_type,
            "size": len(content),
            "sha256": digest,
        }
        artifact = await send_under_lease(
            self._broker, caller, commands.ATTACH_ARTIFACT, request, artifact=description
        )
        async with self._database.connection() as db:
            await artifacts.put(db, artifact.job_id, artifact.sha256, content)
        return responses.json(encode(artifact), 201)

    async def _fetch_input(self, request: web.Request) -> web.Response:
        caller = require_role(request, "worker")
        artifact = await send_under_lease(
            self._broker, caller, commands.FIND_INPUT, request, sha256=request.match_info["sha256"]
        )
        return await self._send(artifact.job_id, artifact.sha256)

    async def fetch(self, request: web.Request) -> web.Response:
        parameters = dict(request.match_info or request.query)  # the console's route has none in its path
        is_step = job.is_step_id(parameters.get("jobId", ""))
        require_role(request, "result_reader" if is_step else "service")
        key = decode_parameters(parameters, _ArtifactKey)
        return await self._send(key.job_id, key.sha256)

    async def _send(self, job_id: str, sha256: str) -> web.Response:
        async with self._database.connection() as db:
            content = await artifacts.get(db, job_id, sha256)
        if content is None:
            raise Refusal("not_found", "sha256: the job has no such artifact, or its run was deleted")
        if hashlib.sha256(content).hexdigest() != sha256:
            raise Refusal(
                "internal_error", "sha256: the stored bytes were changed; restore them from a backup"
            )
        # An agent wrote the content, so a browser must never render it.
        headers = {"X-Content-Type-Options": "nosniff", "Content-Disposition": "attachment"}
        return web.Response(body=content, content_type="application/octet-stream", headers=headers)
