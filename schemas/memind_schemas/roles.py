"""Who a caller can be. Each role has its own token and its own NATS account."""

from typing import Literal, get_args

from memind_schemas.errors import Refusal

Role = Literal["service", "worker", "agent", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)

_ALSO_ACTS_AS: dict[Role, tuple[Role, ...]] = {"admin": ("service", "agent")}


def may_act_as(role: Role, required: Role) -> bool:
    return role == required or required in _ALSO_ACTS_AS.get(role, ())


def check_role(role: Role, required: Role) -> None:
    if not may_act_as(role, required):
        raise Refusal("forbidden", f"this needs the {required} role, and the token is {role}'s")
