"""The deciders with a list for a log, for tests that read given, when, then."""

from datetime import UTC, datetime, timedelta
from itertools import count

from memind_domain.deciders import DECIDERS
from memind_domain.deciders.decider import Later, Unless
from memind_domain.deciders.jobs import CheckJob
from memind_domain.fold import fold_all
from memind_domain.turn import Moment, NotRecalled, Turn
from memind_domain.world import World
from memind_schemas.errors import Failure, Refusal

NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)


class Scene:
    def __init__(self):
        self.log = []
        self.now = NOW
        self.world = World(0, map("token-{}".format, count()).__next__)
        self.events = []

    @property
    def moment(self):
        return Moment(self.now, (self.now - NOW).total_seconds())

    def stream(self, name):
        return fold_all(each for each in self.log if each.stream == name).get(name)

    def when(self, request, actor="service"):
        """The reply. `events` then holds what the request recorded."""
        self.events = []
        self.world.recalled.clear()
        while True:
            turn = Turn(self.world, self.moment, actor)
            try:
                reply = DECIDERS[type(request)].decide(request, turn)
                break
            except NotRecalled as missing:
                self.world.recalled.update({name: self.stream(name) for name in missing.names})
        turn.settle()
        self.log += turn.events
        self.events = [recorded.event for recorded in turn.events]
        match reply:
            case Later():
                return reply.build({name: self.stream(name) for name in reply.names})
            case Unless():
                return reply.reply
            case Failure():
                raise Refusal(reply.error.code, reply.error.message)
        return reply

    def wait(self, seconds=0):
        """Let time pass, and the timers fire."""
        self.now += timedelta(seconds=seconds)
        for job_id in self.world.board.take_due(*self.moment, 1000):
            self.when(CheckJob(job_id), "engine")


def given(*requests):
    scene = Scene()
    for request in requests:
        scene.when(request)
    return scene
