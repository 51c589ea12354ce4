"""The calls that a worker makes, and those about workers and what they leave."""

from memind_orchestrator.client.session import Session
from memind_schemas import commands, pages, reads, workers
from memind_schemas.jobs import JobSnapshot


class WorkerCalls(Session):
    async def heartbeat(self, request: workers.Heartbeat) -> workers.HeartbeatReply:
        return await self.send(commands.HEARTBEAT, request)

    async def claim_jobs(self, request: workers.ClaimJobs) -> workers.Claim:
        return await self.send(commands.CLAIM_JOBS, request)

    async def start_job(self, request: workers.StartJob) -> JobSnapshot:
        return await self.send(commands.START_JOB, request)

    async def report_progress(self, request: workers.ReportProgress) -> JobSnapshot:
        return await self.send(commands.REPORT_PROGRESS, request)

    async def complete_job(self, request: workers.CompleteJob) -> JobSnapshot:
        return await self.send(commands.COMPLETE_JOB, request)

    async def release_workspace(self, workspace: str, job_id: str) -> workers.Released:
        """As a worker, confirm that the job's agent has stopped. As an admin, vouch for it."""
        command = commands.CONFIRM_STOPPED if self.role == "worker" else commands.RELEASE_WORKSPACE
        return await self.send(command, workers.ReleaseWorkspace(workspace, job_id))

    async def get_fleet(self) -> workers.Fleet:
        return await self.read(reads.GET_FLEET, pages.GetFleet())
