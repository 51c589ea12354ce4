"""Hypothesis strategies for nearly valid input. Random bytes would fail at a decoder's first byte."""

import json
from functools import cache

from hypothesis import strategies as st
from msgspec import inspect

_EDGE_NUMBERS = [0, 1, 2, -1, 2**31, 2**53 - 1, 2**53, 2**63, 1e22, -0.0, 1e308, float("nan"), float("inf")]
_AWKWARD_STRINGS = [
    "",
    " ",
    "a.b",
    "*",
    "a\0b",
    "\ud800",
    "a\r\nb",
    "\u202e",
    "x" * 600,
    "%s",
    "{0}",
    "(",
    "$ref",
    "0",
]
_TIMES = [
    "2027-01-01T00:00:00Z",
    "0001-01-01T00:00:00+23:59",
    "9999-12-31T23:59:59-23:59",
    "2027-01-01T00:00",
]
_BAD_BYTES = [b"", b'"', b"\\", b"\\u", b"{", b"[" * 2000, b"\xff", b"\0", b"9" * 5000, b"\xef\xbb\xbf"]

_NAMES = st.sampled_from(["a", "b", "start"])  # few, so that references to them often match

junk = st.recursive(
    st.sampled_from([None, True, *_EDGE_NUMBERS, *_AWKWARD_STRINGS]) | _NAMES,
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_AWKWARD_STRINGS), inner, max_size=2)
    ),
    max_leaves=4,
)


@cache
def shaped_like(kind):
    """JSON with the fields and types that `kind` asks for."""
    return _shaped(inspect.type_info(kind))


def _shaped(info):
    match info:
        case inspect.StructType():
            fields = {True: {}, False: {}}
            for field in info.fields:
                fields[field.required][field.encode_name] = _shaped(field.type)
            tag = {info.tag_field: st.just(info.tag)} if info.tag_field else {}
            return st.fixed_dictionaries(tag | fields[True], optional=fields[False])
        case inspect.Metadata():
            return _shaped(info.type)
        case inspect.UnionType():
            return st.one_of(*map(_shaped, info.types))
        case inspect.CollectionType():
            return st.lists(_shaped(info.item_type), min_size=info.min_length or 0, max_size=2)
        case inspect.DictType():
            return st.dictionaries(_NAMES, _shaped(info.value_type), max_size=2)
        case inspect.LiteralType():
            return st.sampled_from(info.values)
        case inspect.IntType() | inspect.FloatType():
            return st.sampled_from([info.ge or 0, 1, info.le or 2**63])
        case inspect.StrType():
            return st.just("0" * 64) if "{64}" in (info.pattern or "") else _NAMES
        case inspect.DateTimeType():
            return st.sampled_from(_TIMES)
        case inspect.BoolType():
            return st.booleans()
        case inspect.NoneType():
            return st.none()
    return junk


@st.composite
def with_bad_value(draw, values):
    """One of `values`, with one part at any depth dropped or replaced by junk."""

    def corrupt(value):
        if not isinstance(value, dict | list) or not value or draw(st.integers(0, 7)) == 7:
            return draw(junk)
        copy = value.copy()
        key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        if draw(st.integers(0, 7)) == 7:
            del copy[key]
        else:
            copy[key] = corrupt(value[key])
        return copy

    return corrupt(draw(values))


@st.composite
def with_bad_bytes(draw, bodies):
    """One of `bodies`, with a few of its bytes replaced."""
    body = draw(bodies)
    start = draw(st.integers(0, len(body)))
    return body[:start] + draw(st.sampled_from(_BAD_BYTES)) + body[start + draw(st.integers(0, 3)) :]


@cache
def messages(kind):
    """Encoded messages of `kind`: well-formed, with one bad value, or with a few bad bytes."""
    shaped = shaped_like(kind)
    bodies = (shaped | with_bad_value(shaped)).map(lambda value: json.dumps(value).encode())
    return st.one_of(bodies, bodies.map(bytes), with_bad_bytes(bodies))
