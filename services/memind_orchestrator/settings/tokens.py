"""The shared tokens that a process holds, and the rules that they must meet together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

from memind_schemas.errors import SETTING_PREFIX

MIN_TOKEN_LENGTH = 16


@dataclass(frozen=True)
class HeldToken:
    owner: str
    """A role, or `internal`."""
    is_next: bool
    value: str = field(repr=False)

    @property
    def name(self) -> str:
        return f"{self.owner}_next" if self.is_next else self.owner

    @property
    def setting(self) -> str:
        return f"{SETTING_PREFIX}{self.name.upper()}_TOKEN"


def token_faults(tokens: Sequence[HeldToken]) -> list[str]:
    """Name the tokens that are short, or that two roles share. One role's two are equal late in a rotation."""
    shared = [
        f"{one.setting} and {other.setting} are equal; give each role its own token"
        for one, other in combinations(tokens, 2)
        if one.value == other.value and one.owner != other.owner
    ]
    short = [
        f"{token.setting} is too easy to guess; use at least {MIN_TOKEN_LENGTH} characters"
        for token in tokens
        if len(token.value) < MIN_TOKEN_LENGTH
    ]
    return shared + short
