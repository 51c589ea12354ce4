"""Parses the YAML or JSON files in which people write plans and catalogues."""

from typing import NoReturn, TypeVar

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError

from memind_schemas.codec import check_size, decode, encode
from memind_schemas.errors import Refusal
from memind_schemas.fields import MAX_NESTING
from memind_schemas.plan.values import Json, check_json

T = TypeVar("T")


def parse_file(body: bytes, kind: type[T]) -> T:
    """`kind` is `CreatePlan` for a plan, and `UpdateCatalogue` for tools and templates."""
    check_size(len(body))
    try:
        document = _load(body)
    except (YAMLError, ValueError) as error:
        raise Refusal("invalid_request", f"the file is neither JSON nor YAML: {error}") from None
    except (LookupError, TypeError, AssertionError):
        # ruamel.yaml raises these for `!!bool maybe`, or for a list used as a key.
        raise Refusal("invalid_request", "the YAML has a key or a `!!` tag that JSON cannot hold") from None
    except RecursionError:
        raise Refusal("invalid_request", f"the file is nested more than {MAX_NESTING} deep") from None
    check_json(document, "the file")
    return decode(encode(document), kind)


def _load(body: bytes) -> Json:
    try:
        return msgspec.json.decode(body)
    except msgspec.DecodeError:
        return load_yaml(body.decode())


class _WithoutAliases(Composer):
    """Refuses YAML aliases, which could be recursive or expand without limit."""

    def return_alias(self, a: object) -> NoReturn:
        raise Refusal("invalid_request", "the YAML uses an alias; write the value out in full")


def load_yaml(text: str) -> Json:
    """Parse YAML 1.2, in which `no` is a string and not a boolean."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer = _WithoutAliases
    return yaml.load(text)
