"""Client methods for the audit log and for personal tokens."""

import secrets
from datetime import datetime
from typing import Unpack

from msgspec import UNSET
from msgspec.structs import replace

from memind_domain import person
from memind_orchestrator.client.base import BaseClient, PageOptions
from memind_schemas import commands, reads
from memind_schemas.audit import Anchor, AuditPage, GetHead, ListAuditEvents, Replay, ReplayRun
from memind_schemas.people import IssueToken, ListPeople, People, Person, RevokeToken
from memind_schemas.roles import PersonRole


class AuditCalls(BaseClient):
    async def audit_head(self, *, time: datetime | None = None) -> Anchor:
        return await self.read(reads.AUDIT_HEAD, GetHead(time))

    async def audit_events(
        self, *, through: int | None = None, run_id: str | None = None, **options: Unpack[PageOptions]
    ) -> AuditPage:
        return await self.read(reads.AUDIT_EVENTS, ListAuditEvents(through, run_id, **options))

    async def replay_run(self, run_id: str, *, at: int | None = None, time: datetime | None = None) -> Replay:
        """Return the whole replay, joined from all pages."""
        page = first = await self.read(reads.REPLAY_RUN, ReplayRun(run_id, at, time))
        while page.next_cursor is not UNSET:
            page = await self.read(
                reads.REPLAY_RUN, ReplayRun(run_id, first.position, time, page.next_cursor)
            )
            first.timeline.extend(page.timeline)
            first.jobs.extend(page.jobs)
        return replace(first, next_cursor=UNSET)

    async def issue_token(self, name: str, role: PersonRole) -> str:
        """Generate and register a personal token. The service gets only its hash, so it cannot be shown again."""
        token = person.token(name, secrets.token_bytes(32))
        await self.send(commands.ISSUE_TOKEN, IssueToken(name, role, person.digest(token)))
        return token

    async def revoke_token(self, name: str) -> Person:
        return await self.send(commands.REVOKE_TOKEN, RevokeToken(name))

    async def list_people(self) -> People:
        return await self.read(reads.LIST_PEOPLE, ListPeople())
