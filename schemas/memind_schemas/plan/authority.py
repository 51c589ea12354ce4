"""Claims: the permissions that a tool needs and that a plan's call is granted."""

from typing import Annotated, Literal

from msgspec import Meta

from memind_schemas.base import Request
from memind_schemas.fields import Label

Verb = Literal["list", "read", "create", "update", "delete"]
MODIFYING_VERBS: frozenset[Verb] = frozenset({"create", "update", "delete"})


class Claim(Request, order=True):
    """Permission to use one verb on one scope of a capability. No verb implies another.

    In a plan, a scope that ends in `*` covers every scope with that prefix.
    In the catalogue, `{name}` in a scope stands for the argument of that name.
    """

    capability: Label
    scope: Annotated[str, Meta(min_length=1, max_length=1024)]
    verb: Verb
