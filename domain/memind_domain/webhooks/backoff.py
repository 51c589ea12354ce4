"""How long to wait after a failed delivery, in seconds.

A failed message waits much longer than its endpoint does. So a message that always fails does not block the others.
"""

MAX_MESSAGE_SECONDS = 600
MAX_ENDPOINT_SECONDS = 10
MAX_RETRY_AFTER_SECONDS = 3600


def message_delay(failures: int, jitter: float) -> float:
    """The wait after a message has failed this many times. `jitter`, from 0 to 1, takes up to a fifth off it."""
    return min(_exponential(failures), MAX_MESSAGE_SECONDS) * (1 - jitter / 5)


def endpoint_delay(failures_in_a_row: int, retry_after: int) -> float:
    """The wait before any other request to the endpoint. `retry_after` is what the receiver asked for, or 0."""
    own = min(_exponential(failures_in_a_row) / 4, MAX_ENDPOINT_SECONDS)
    return max(own, min(retry_after, MAX_RETRY_AFTER_SECONDS))


def _exponential(failures: int) -> float:
    return 2.0 ** min(failures - 1, 32)
