"""The roles of callers, and which roles include which others."""

from typing import Literal, NamedTuple, Self, cast, get_args

from memind_schemas.errors import Refusal

SharedRole = Literal["service", "worker", "agent", "admin"]
ROLES: tuple[SharedRole, ...] = get_args(SharedRole)
"""The shared roles. Each has one token, taken from the settings, and its own NATS account."""

PersonRole = Literal["admin", "reviewer", "auditor"]
"""The roles that a personal token can have. Personal tokens work only over HTTP."""

Role = Literal[SharedRole, PersonRole, "reader", "plan_reader", "result_reader", "plan_lister"]
"""A role that a command or read can require.

The last four are no token's own role; other roles include them. A `reader` may use the reads that show nothing private.
A `plan_reader` may see the content of plans, as authors and reviewers must. A `result_reader` may see what their runs
produced, as the service that starts them must too. A `plan_lister` may see only which plans exist.
"""

_ALSO_ACTS_AS: dict[Role, tuple[Role, ...]] = {
    "admin": (
        "service",
        "agent",
        "reviewer",
        "auditor",
        "reader",
        "plan_reader",
        "result_reader",
        "plan_lister",
    ),
    "reviewer": ("auditor", "reader", "plan_reader", "result_reader", "plan_lister"),
    "auditor": ("reader", "plan_lister"),
    "service": ("reader", "result_reader", "plan_lister"),
    "agent": ("plan_reader", "result_reader", "plan_lister"),
}
_HOLDERS: dict[Role, str] = {
    "reader": "service or auditor",
    "plan_reader": "agent or reviewer",
    "result_reader": "service, agent or reviewer",
    "plan_lister": "service, agent or auditor",
}


class Caller(NamedTuple):
    """Who sent a request: a role and, for a personal token, the person's name."""

    role: Role
    person: str | None = None

    @property
    def actor(self) -> str:
        """The name that the log records as the actor."""
        return self.person or self.role

    @property
    def subject_token(self) -> str:
        """The caller as one token of a NATS subject. A token cannot contain dots, so they become slashes."""
        return f"{self.role}:{self.person.replace('.', '/')}" if self.person else self.role

    @classmethod
    def from_subject_token(cls, token: str) -> Self:
        role, _, person = token.partition(":")
        return cls(cast(Role, role), person.replace("/", ".") or None)


def may_act_as(role: Role, required: Role) -> bool:
    return role == required or required in _ALSO_ACTS_AS.get(role, ())


def check_role(role: Role, required: Role) -> None:
    if not may_act_as(role, required):
        needed = _HOLDERS.get(required, required)
        raise Refusal("forbidden", f"this needs the {needed} role, and the token is {role}'s")
