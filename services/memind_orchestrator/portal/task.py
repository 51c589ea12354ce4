"""`Task`, the kit's description of one of Portal's runs."""

import hmac

from memind_schemas.base import Request
from memind_schemas.codec import decode, encode
from memind_schemas.errors import Refusal
from memind_schemas.fields import SESSION_BUCKETS, Id, Label
from memind_schemas.runs import CODE_RUN, StartRun


class Task(Request):
    """One of Portal's runs. It holds no user content.

    `session_id` never leaves Portal, and `user_id` leaves only if the task is handed over.
    """

    run_id: Id
    task_type: Label
    user_id: Id
    session_id: str | None = None
    request_id: Id | None = None
    workflow: Label = CODE_RUN
    synthetic: bool = False
    """A smoke run, which readiness leaves out."""

    def check(self) -> None:
        """Validate the fields before anything is sent. msgspec validates only on decoding, so round-trip it."""
        try:
            decode(encode(self), Task)
        except (TypeError, UnicodeEncodeError):
            raise Refusal("invalid_request", "a field of the task is not text") from None

    def session_bucket(self, secret: bytes) -> int | None:
        if not self.session_id:
            return None
        digest = hmac.new(secret, self.session_id.encode(), "sha256").digest()
        return int.from_bytes(digest[:8]) % SESSION_BUCKETS

    def observation(self, config_version: int, run_id: str | None = None) -> StartRun:
        return StartRun.observing(
            run_id or self.run_id,
            self.task_type,
            request_id=self.request_id or self.run_id,
            workflow=self.workflow,
            config_version=config_version,
        )
