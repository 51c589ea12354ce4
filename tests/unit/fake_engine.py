"""Runs the real handlers over an in-memory log, for tests that read given, when, then."""

from datetime import UTC, datetime, timedelta
from itertools import count

from memind_domain import routing
from memind_domain.handlers import HANDLERS
from memind_domain.handlers.engine_state import EngineState
from memind_domain.handlers.handler import DeferredReply, LongPoll
from memind_domain.handlers.routing import ReinstateRouting
from memind_domain.handlers.timers import due_commands
from memind_domain.handlers.unit_of_work import ClockReading, StreamsNotLoaded, UnitOfWork
from memind_domain.log.fold import fold_all
from memind_schemas.errors import Failure, Refusal
from memind_schemas.routing import RollBackRouting

NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)


class FakeEngine:
    """Handles one command per batch, with a list for the log and a clock that only `wait` advances."""

    def __init__(self):
        self.log = []
        self.now = NOW
        self.state = EngineState(0, map("token-{}".format, count()).__next__)
        self.events = []

    @property
    def moment(self):
        return ClockReading(self.now, (self.now - NOW).total_seconds())

    def stream(self, name):
        return fold_all(each for each in self.log if each.stream == name).get(name)

    def routing_at(self, version):
        state = routing.Routing()
        for each in self.log:
            if each.stream == routing.STREAM and state.version < version:
                state = routing.evolve(state, each.event, each.time)
        return state

    def when(self, request, actor="service"):
        """Handle a command and return its reply. `events` then holds the events that it recorded."""
        self.events = []
        self.state.loaded.clear()
        if isinstance(request, RollBackRouting):
            request = ReinstateRouting(request, self.routing_at(request.to_version))
        while True:
            uow = UnitOfWork(self.state, self.moment, actor)
            try:
                reply = HANDLERS[type(request)].decide(request, uow)
                break
            except StreamsNotLoaded as missing:
                self.state.loaded.update({name: self.stream(name) for name in missing.stream_names})
        uow.apply()
        self.log += uow.events
        self.events = [recorded.event for recorded in uow.events]
        match reply:
            case DeferredReply():
                return reply.build({name: self.stream(name) for name in reply.stream_names})
            case LongPoll():
                return reply.reply
            case Failure():
                raise Refusal(reply.error.code, reply.error.message)
        return reply

    def wait(self, seconds=0):
        """Advance the clock, and fire the timers that are due."""
        self.now += timedelta(seconds=seconds)
        for check in due_commands(self.state.scheduler, self.moment, 1000):
            self.when(check, "engine")


def given(*requests):
    """Return an engine that has handled these commands."""
    engine = FakeEngine()
    for request in requests:
        engine.when(request)
    return engine
