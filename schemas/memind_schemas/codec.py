"""Decodes untrusted bytes into a request, or raises a `Refusal` that names the invalid field."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Any, TypeVar

import msgspec

from memind_schemas.errors import Failure, Refusal
from memind_schemas.fields import MAX_MESSAGE_BYTES, MAX_NESTING, MAX_SAFE_INTEGER, PATTERN_MESSAGES

T = TypeVar("T")
StructT = TypeVar("StructT", bound=msgspec.Struct)

encode = msgspec.json.Encoder().encode
decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)

TOO_LARGE = f"the message is over the limit of {MAX_MESSAGE_BYTES} bytes"

_TOO_DEEP = f"the message is nested more than {MAX_NESTING} deep"
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"[]{}")
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"')

_MAX_ERROR_LENGTH = 200
_PATH = re.compile(r" - at `\$\.?([\w.\[\]]{0,200})`$", re.ASCII)
_EPOCH_MS = re.compile(r"[1-9][0-9]{11,13}")
_NOT_A_TIME = "must be an RFC 3339 time, such as 2027-01-31T09:30:00Z; in a URL, write + as %2B"
_TIME_PARAMETERS = ("time", "since", "until")
_OFFSET = re.compile(r"\(byte (\d+)\)")
_KEY = re.compile(rb'"(\w{1,64})"\s*:')
_UNKNOWN_FIELD = re.compile(r"(?<=unknown field )`(?!\w{1,64}`$).*", re.DOTALL | re.ASCII)
_REJECTED_VALUE = re.compile(r"Invalid (enum )?value .*", re.DOTALL)


def max_bytes(kind: object) -> int:
    """The limit on a request of this type."""
    return getattr(kind, "MAX_BYTES", MAX_MESSAGE_BYTES)


def check_size(size: int, kind: object = None) -> None:
    if size > max_bytes(kind):
        raise Refusal("too_large", f"the message is over the limit of {max_bytes(kind)} bytes")


def decode(body: bytes, kind: type[T]) -> T:
    check_size(len(body), kind)
    body = body.removeprefix(BOM_UTF8)
    try:
        request = _decode_json(body, kind)
    except msgspec.ValidationError as error:
        raise Refusal("invalid_request", _describe_invalid(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Refusal("invalid_request", _describe_malformed(error, body)) from None
    except RecursionError:
        raise Refusal("invalid_request", _TOO_DEEP) from None
    if body.count(b"[") + body.count(b"{") > MAX_NESTING and _is_too_deep(body):
        raise Refusal("invalid_request", _TOO_DEEP)
    return request


def _decode_json(body: bytes, kind: type[T]) -> T:
    """To JSON Schema `417.0` is an integer, but not to msgspec. A body that is refused for that is rewritten."""
    try:
        request: T = decoder(kind).decode(body)
    except msgspec.ValidationError as error:
        if "got `float`" not in str(error):
            raise
        with_integers = msgspec.json.Decoder(float_hook=_integer_if_whole).decode(body)
        request = decoder(kind).decode(encode(with_integers))
    return request


def _integer_if_whole(text: str) -> int | msgspec.Raw:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) <= MAX_SAFE_INTEGER else msgspec.Raw(text)


def count_values(body: bytes) -> int:
    """About how many values compact JSON holds. It is not parsed, so commas and brackets in text count too."""
    return 1 + body.count(b",") + body.count(b"[") + body.count(b"{")


def decoded_size(body: bytes) -> int:
    """An estimate of the memory that JSON takes once decoded. Small containers take far more than their text."""
    return len(body) + 64 * count_values(body) if len(body) > 4096 else len(body)


def _is_too_deep(valid_json: bytes) -> bool:
    brackets = _STRING.sub(b"", valid_json).translate(_ONE_KIND_OF_BRACKET, _NOT_BRACKETS)
    for _ in range(MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")  # removes the innermost level
    return bool(brackets)


def long_poll_seconds(body: bytes, kind: Any) -> float:
    """How long the engine may wait before it answers this request. Callers add it to their timeout."""
    if "wait_ms" not in getattr(kind, "__struct_fields__", ()):
        return 0
    return float(decode(body, kind).wait_ms / 1000)


def decode_parameters(parameters: Mapping[str, str], kind: type[StructT]) -> StructT:
    """Decode a URL's parameters, where every value is text, into a request."""
    parameters = dict(parameters)
    for name in _TIME_PARAMETERS:
        if _EPOCH_MS.fullmatch(parameters.get(name, "")):
            parameters[name] = datetime.fromtimestamp(int(parameters[name]) / 1000, UTC).isoformat()
    try:
        request = msgspec.convert(parameters, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal("invalid_request", _describe_invalid(error)) from None
    except UnicodeEncodeError:
        raise Refusal(
            "invalid_request", "a parameter is not valid Unicode; percent-encode it as UTF-8"
        ) from None
    for name, value in zip(kind.__struct_encode_fields__, msgspec.structs.astuple(request), strict=True):
        if isinstance(text := parameters.get(name), str):
            _refuse_loose_conversion(name, text, value)
    return request


def _refuse_loose_conversion(name: str, text: str, value: object) -> None:
    """Refuse two conversions of msgspec's lax mode that would hide a mistake.

    It reads "null" as no value, which would send a paging loop back to its first page. It also reads a date such as
    20270101 as epoch seconds.
    """
    if value is None:
        raise Refusal("invalid_request", f"{name}: leave it out instead of sending null")
    if isinstance(value, datetime) and ":" not in text:
        raise Refusal(
            "invalid_request", f"{name}: write it as in 2027-01-01T10:00:00Z, or in epoch milliseconds"
        )


def decode_reply(body: bytes, kind: type[T]) -> T:
    """Decode a reply from the service. If the reply is a failure, raise it as a `Refusal`."""
    try:
        if body.startswith(b'{"error":'):
            problem = decoder(Failure).decode(body).error
            raise Refusal(problem.code, problem.message)
        reply: T = decoder(kind).decode(body)
    except msgspec.DecodeError as error:
        advice = "check the address, and that the service is not a newer release"
        raise Refusal("internal_error", f"the reply is not understood ({error}); {advice}") from error
    return reply


def _describe_invalid(error: msgspec.ValidationError) -> str:
    """Name the invalid field and what is wrong with it. The value is left out, because it may be private."""
    cause, path = str(error), ""
    if found := _PATH.search(cause):
        cause, path = cause[: found.start()], found[1]
    for pattern, words in PATTERN_MESSAGES.items():
        if repr(pattern) in cause:
            cause = words
    cause = cause.replace("Invalid RFC3339 encoded datetime", _NOT_A_TIME)
    cause = _REJECTED_VALUE.sub("is not one of the values this field takes", cause)
    cause = _UNKNOWN_FIELD.sub("with a name that is not a plain word", cause)
    return (f"{path}: {cause}" if path else cause)[:_MAX_ERROR_LENGTH]


def _describe_malformed(error: Exception, body: bytes) -> str:
    """Describe malformed JSON. There is no field path, so name the last key before the first bad byte."""
    try:
        body.decode()
    except UnicodeDecodeError as bad:
        cause, offset = f"the message is not UTF-8 (byte {bad.start})", bad.start
    else:
        cause = str(error)
        offset = int(found[1]) if (found := _OFFSET.search(cause)) else len(body)
    keys = _KEY.findall(body, 0, offset)
    return f"{cause}, at or after the field `{keys[-1].decode()}`" if keys else cause
