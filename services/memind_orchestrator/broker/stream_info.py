"""Facts in a JetStream stream's info. The client needs them, and must not import the services' `streams` module."""

from nats.js.api import StreamInfo


def identity(stream: StreamInfo) -> str:
    """A random id that changes when the stream is recreated, which invalidates its sequence numbers."""
    return stream.config.description or ""


def is_clustered(stream: StreamInfo) -> bool:
    return bool(stream.cluster and stream.cluster.name)
