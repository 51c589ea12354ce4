"""The decider with a list for a log, for tests that read given, when, then."""

from datetime import UTC, datetime

from memind_domain.deciders import DECIDERS
from memind_domain.fold import fold_all
from memind_domain.world import Turn, World

NOW = datetime(2027, 1, 1, 12, tzinfo=UTC)


class Scene:
    def __init__(self):
        self.log = []
        self.now = NOW
        self.world = World(0)
        self.events = []

    def when(self, request):
        """The reply. `events` then holds what the request recorded."""
        for name in DECIDERS[type(request)].names(request):
            if name not in self.world.streams:
                self.world.streams[name] = fold_all(each for each in self.log if each.stream == name).get(
                    name
                )
        self.events = []
        turn = Turn(self.world, self.now)
        reply = DECIDERS[type(request)].decide(request, turn)
        self.world.absorb(turn)
        self.world.forget_closed()
        self.log += turn.events
        self.events = [recorded.event for recorded in turn.events]
        return reply


def given(*requests):
    scene = Scene()
    for request in requests:
        scene.when(request)
    return scene
