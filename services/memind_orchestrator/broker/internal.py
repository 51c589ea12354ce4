"""The NATS users and subjects that only the services use. No role's account can reach them."""

CORE_USER = "internal"
"""The services' user in the core account, where commands arrive."""

STREAMS_USER = "streams"
"""The services' user in Portal's account, where the JetStream streams are."""

INTAKE_PREFIX = "memind.in"

METRICS_SUBJECT = "memind.metrics"
"""Answered by the engine, in Prometheus's text format."""


def next_user(user: str) -> str:
    """The user whose password is the next token of `user`. NATS allows one password for each user."""
    return f"{user}-next"


def intake_subject(sender: str, command: str) -> str:
    """The subject on which the engine receives a command. The broker or the api sets `sender`, not the caller."""
    return f"{INTAKE_PREFIX}.{sender}.{command}"


def wake_subject(kind: str) -> str:
    """Wakes the projectors that read this kind of stream, after a commit or when a read is waiting."""
    return f"memind.wake.{kind}"


def checkpoint_subject(projection: str) -> str:
    """A projector publishes its read model's position here after each fold."""
    return f"memind.progress.{projection}"


def ping_subject(service: str) -> str:
    """Health pings for a service. Its leader answers them, and its standbys do not."""
    return f"memind.ping.{service}"
