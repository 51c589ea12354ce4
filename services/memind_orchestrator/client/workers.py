"""Client methods for the worker protocol, the fleet and artifacts."""

import hashlib

from msgspec.structs import replace

from memind_orchestrator.client.base import BaseClient
from memind_orchestrator.client.http import fill_path
from memind_orchestrator.client.retry import retry_transient
from memind_schemas import commands, pages, reads, workers
from memind_schemas.base import Record
from memind_schemas.codec import decode_reply
from memind_schemas.errors import Refusal
from memind_schemas.execution import ARTIFACT_PATH, INPUT_PATH, LEASE_HEADER, UPLOAD_PATH, ArtifactRef
from memind_schemas.jobs import JobSnapshot


class WorkerCalls(BaseClient):
    async def heartbeat(self, request: workers.Heartbeat) -> workers.HeartbeatReply:
        return await self.send(commands.HEARTBEAT, request)

    async def claim_jobs(self, request: workers.ClaimJobs) -> workers.ClaimReply:
        return await self.send(commands.CLAIM_JOBS, request)

    async def start_job(self, request: workers.StartJob) -> JobSnapshot:
        return await self.send(commands.START_JOB, request)

    async def report_progress(self, request: workers.ReportProgress) -> JobSnapshot:
        return await self.send(commands.REPORT_PROGRESS, request)

    async def complete_job(self, request: workers.CompleteJob) -> JobSnapshot:
        return await self.send(commands.COMPLETE_JOB, request)

    async def commit_job(self, request: workers.CommitJob) -> JobSnapshot:
        return await self.send(commands.COMMIT_JOB, request)

    async def report_applied(self, request: workers.ReportApplied) -> JobSnapshot:
        return await self.send(commands.REPORT_APPLIED, request)

    async def attempt_status(self, request: workers.GetAttemptStatus) -> workers.AttemptStatus:
        return await self.send(commands.ATTEMPT_STATUS, request)

    async def release_workspace(self, workspace: str, job_id: str) -> workers.ReleaseReply:
        """Release a held workspace. The caller, a worker or an admin, confirms that the job's agent has stopped."""
        command = commands.CONFIRM_STOPPED if self.role == "worker" else commands.RELEASE_WORKSPACE
        return await self.send(command, workers.ReleaseWorkspace(workspace, job_id))

    async def get_fleet(self) -> workers.Fleet:
        """Return the whole fleet, joined from all pages."""
        page = first = await self.read(reads.GET_FLEET, pages.GetFleet())
        while page.next_cursor is not None:
            page = await self.read(reads.GET_FLEET, pages.GetFleet(page.next_cursor))
            first.workers.extend(page.workers)
        return replace(first, next_cursor=None)

    async def upload_artifact(
        self, lease: workers.Lease, name: str, media_type: str, content: bytes
    ) -> ArtifactRef:
        path = fill_path(UPLOAD_PATH, {"jobId": lease.job_id, "name": name})
        headers = {LEASE_HEADER: lease.lease_token, "Content-Type": media_type}

        async def attempt(left: float) -> ArtifactRef:
            return decode_reply(await self.http.call("PUT", path, content, left, headers), ArtifactRef)

        return await retry_transient(attempt, self.timeout)

    async def fetch_input(self, lease: workers.Lease, artifact: ArtifactRef) -> bytes:
        return await self._download(
            INPUT_PATH, lease.job_id, artifact.sha256, {LEASE_HEADER: lease.lease_token}
        )

    async def fetch_artifact(self, artifact: ArtifactRef) -> bytes:
        """Download an artifact, and check it against its digest."""
        return await self._download(ARTIFACT_PATH, artifact.job_id, artifact.sha256, {})

    async def _download(self, route: str, job_id: str, sha256: str, headers: dict[str, str]) -> bytes:
        path = fill_path(route, {"jobId": job_id, "sha256": sha256})

        async def attempt(left: float) -> bytes:
            content = await self.http.call("GET", path, None, left, headers)
            if hashlib.sha256(content).hexdigest() == sha256:
                return content
            if content.startswith(b'{"error":'):
                decode_reply(content, Record)
            raise Refusal("internal_error", "sha256: the artifact's bytes do not match its digest")

        return await retry_transient(attempt, self.timeout)
