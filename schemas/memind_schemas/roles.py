"""Who a caller can be, and what each may do."""

from typing import Literal, NamedTuple, Self, cast, get_args

from memind_schemas.errors import Refusal

SharedRole = Literal["service", "worker", "agent", "admin"]
ROLES: tuple[SharedRole, ...] = get_args(SharedRole)
"""Each has one token, from the settings, and a NATS account of its own."""

PersonRole = Literal["admin", "reviewer", "auditor"]
"""What a named token may carry. People use HTTP."""

Role = Literal[SharedRole, PersonRole, "reader", "plan_reader", "plan_lister"]
"""Nobody holds `reader`. It marks the reads that show nothing private, which Portal and people share.

Nor does anybody hold the other two. A `plan_reader` sees what plans contain, as their authors and reviewers
must, and a `plan_lister` only which plans there are.
"""

_ALSO_ACTS_AS: dict[Role, tuple[Role, ...]] = {
    "admin": ("service", "agent", "reviewer", "auditor", "reader", "plan_reader", "plan_lister"),
    "reviewer": ("auditor", "reader", "plan_reader", "plan_lister"),
    "auditor": ("reader", "plan_lister"),
    "service": ("reader", "plan_lister"),
    "agent": ("plan_reader", "plan_lister"),
}
_HOLDERS: dict[Role, str] = {
    "reader": "service or auditor",
    "plan_reader": "agent or reviewer",
    "plan_lister": "service, agent or auditor",
}


class Caller(NamedTuple):
    role: Role
    person: str | None = None

    @property
    def actor(self) -> str:
        """Who the log says it was."""
        return self.person or self.role

    @property
    def token(self) -> str:
        """As one token of a subject, where a name's dots cannot stand."""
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
