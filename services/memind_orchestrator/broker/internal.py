"""The users and subjects that the services keep among themselves. No role's account can reach them."""

CORE_USER = "internal"
"""In the core account, where commands arrive."""

STREAMS_USER = "streams"
"""In Portal's account, where the JetStream streams are."""

INTAKE_PREFIX = "memind.in"

METRICS_SUBJECT = "memind.metrics"
"""Answered by the engine, in Prometheus's text format."""


def intake_subject(actor: str, command: str) -> str:
    """Where a command reaches the engine. The broker or the api names the actor; the caller cannot."""
    return f"{INTAKE_PREFIX}.{actor}.{command}"


def wake_subject(kind: str) -> str:
    """Streams of this kind have new events, or a reader is waiting for them."""
    return f"memind.wake.{kind}"


def checkpoint_subject(projection: str) -> str:
    """Carries the position that a read model has reached."""
    return f"memind.progress.{projection}"


def ping_subject(service: str) -> str:
    """Answered by the process that is at work as this service, not by its standbys."""
    return f"memind.ping.{service}"
