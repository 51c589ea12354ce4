"""The kit logs through the standard library, so that Portal decides where the lines go."""

import logging

log = logging.getLogger("memind_orchestrator.portal")


class DedupedWarning:
    """Something that is tried until it works: each new cause is logged once."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._cause: str | None = None

    def note(self, error: Exception) -> None:
        if str(error) != self._cause:
            self._cause = str(error)
            log.warning("%s: %s", self._what, error)

    def clear(self) -> None:
        self._cause = None
