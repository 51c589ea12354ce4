"""What `/readyz` answers."""

from memind_schemas.base import Record


class Probe(Record):
    name: str
    ok: bool
    detail: str


class Health(Record):
    ready: bool
    probes: list[Probe]
