"""The one fold from events to state, shared by the engine, the projectors and replay."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from memind_domain import job, person, run
from memind_domain.log.stream import Stream
from memind_domain.plan import catalogue
from memind_domain.plan import state as plan
from memind_domain.plan.execution import state as execution
from memind_domain.routing import state as routing
from memind_domain.scheduling import hold
from memind_schemas.base import Event
from memind_schemas.erasure import Erased
from memind_schemas.stored import RecordedEvent


def _latest(state: Event | None, event: Event, time: datetime) -> Event:
    """For a stream that is a fact, not a process."""
    return event


_EVOLVE: dict[str, Callable[[Any, Any, datetime], Any]] = {
    "run": run.evolve,
    "job": job.evolve,
    "routing": routing.evolve,
    "admission": _latest,
    "hold": hold.evolve,
    "person": person.evolve,
    "plan": plan.evolve,
    "catalogue": catalogue.evolve,
    "execution": execution.evolve,
    "portal": _latest,
    "refusal": _latest,
    "acknowledgement": _latest,
    "handoff": _latest,
}


def fold(stream: Stream[Any] | None, recorded: RecordedEvent) -> Stream[Any]:
    kind, _, key = recorded.stream.partition("/")
    position, time = recorded.position, recorded.time
    if stream is None:
        state, first_position, created_at = None, position, time
    else:
        state, first_position, created_at = stream.state, stream.first_position, stream.created_at
    evolve = _latest if type(recorded.event) is Erased else _EVOLVE[kind]
    state = evolve(state, recorded.event, time)
    return Stream(key, state, recorded.sequence, first_position, position, created_at, time)


def fold_all(events: Iterable[RecordedEvent]) -> dict[str, Stream[Any]]:
    streams: dict[str, Stream[Any]] = {}
    for recorded in events:
        streams[recorded.stream] = fold(streams.get(recorded.stream), recorded)
    return streams
