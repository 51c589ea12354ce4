"""The one table of commands. It drives dispatch, HTTP routes, the client and the broker's permissions."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar, cast

from memind_schemas import portal, routing, runs, validation
from memind_schemas.base import Record, Request
from memind_schemas.roles import Role

RequestT = TypeVar("RequestT", bound=Request)
ReplyT = TypeVar("ReplyT", bound=Record)


@dataclass(frozen=True)
class Command(Generic[RequestT, ReplyT]):
    name: str
    """Its subject, after `memind.cmd.`."""
    request: type[RequestT]
    reply: type[ReplyT]
    role: Role
    route: str
    """Its HTTP method and path. A path parameter becomes the field of that name."""
    urgent: bool = False
    """It ends or sustains work, so it gets through when the engine turns new work away."""


START_RUN = Command("run.start", runs.StartRun, runs.StartedRun, "service", "POST /v1/runs")
OBSERVE_VALIDATION = Command(
    "run.observe-validation",
    validation.ObserveValidation,
    runs.RunSnapshot,
    "service",
    "POST /v1/runs/{runId}/validation-observations",
)
RESUME_RUN = Command(
    "run.resume", runs.ResumeRun, runs.RunSnapshot, "service", "POST /v1/runs/{runId}/resume"
)
CANCEL_RUN = Command(
    "run.cancel", runs.CancelRun, runs.RunSnapshot, "service", "POST /v1/runs/{runId}/cancel", urgent=True
)

RECORD_PORTAL_EVENT: Command[portal.PortalEvent, portal.Receipt] = Command(
    "portal.record", cast(Any, portal.PortalEvent), portal.Receipt, "service", "POST /v1/portal-events"
)
ACKNOWLEDGE_EVIDENCE = Command(
    "portal.acknowledge",
    portal.AcknowledgeEvidence,
    portal.Acknowledgement,
    "admin",
    "POST /v1/portal-events/acknowledgements",
)

SET_ROUTING = Command(
    "routing.set", routing.SetRouting, routing.RoutingSnapshot, "admin", "PUT /v1/routing", urgent=True
)
ROLL_BACK_ROUTING = Command(
    "routing.rollback",
    routing.RollBackRouting,
    routing.RoutingSnapshot,
    "admin",
    "POST /v1/routing/rollback",
    urgent=True,
)
STOP_EXECUTION = Command(
    "routing.stop",
    routing.StopExecution,
    routing.RoutingSnapshot,
    "admin",
    "POST /v1/routing/stop",
    urgent=True,
)

COMMANDS: dict[str, Command[Any, Any]] = {
    row.name: row for row in list(globals().values()) if isinstance(row, Command)
}
