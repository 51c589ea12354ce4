"""The validated types of settings: tokens, URLs, files and lists."""

import os
import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl

from pydantic import (
    AfterValidator,
    BeforeValidator,
    SecretStr,
)
from pydantic_settings import NoDecode

_HOST_AND_PORT = re.compile(r"(\[.*\]|[^:]*)(:[0-9]{0,5})? *")


def _check_header_safe(token: SecretStr) -> SecretStr:
    if not all("!" <= character <= "~" for character in token.get_secret_value()):
        raise ValueError("must be printable ASCII without spaces")
    return token


def _url(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        if url.partition("://")[0].lower() not in schemes:
            raise ValueError(f"must start with {schemes[0]}://")
        hosts = re.split("[/?#]", url.partition("://")[2])[0].rpartition("@")[2]
        if not all(map(_HOST_AND_PORT.fullmatch, hosts.split(","))):
            raise ValueError("has a port that is not a number; in a password, percent-encode / ? # and @")
        return url.rstrip("/")

    return AfterValidator(check)


def _check_readable(file: Path) -> Path:
    if not os.access(file, os.R_OK):
        raise ValueError(f"{file} is missing, or this user may not read it")
    return file


def _check_parameters(url: str) -> str:
    """Check the URL's parameters, and that its TLS files are readable.

    The driver opens the files only when it connects, and its error does not say which one is missing.
    """
    query = url.partition("?")[2]
    if query and not all("=" in parameter for parameter in query.split("&")):
        raise ValueError("write each parameter after the ? as name=value")
    parameters = dict(parse_qsl(query))
    if parameters.get("sslrootcert") == "system":
        del parameters["sslrootcert"]
        if parameters.get("sslmode", "verify-full") != "verify-full":
            raise ValueError("sslrootcert=system needs sslmode=verify-full")
    for name, value in parameters.items():
        if name in ("sslrootcert", "sslcert", "sslkey"):
            _check_readable(Path(value))
        # Ignoring these would make the connection less secure than the URL says.
        if name == "require_auth" or (name in ("channel_binding", "gssencmode") and value == "require"):
            raise ValueError(
                f"the driver cannot enforce {name}; remove it, and authenticate the server with "
                "sslmode=verify-full&sslrootcert=system, or your authority's file"
            )
        if name == "connect_timeout" and not re.fullmatch("-?[0-9]{1,9}", value):
            raise ValueError("connect_timeout must be a whole number of seconds")
    return url


def _split(value: Any) -> Any:
    return sorted({name.strip() for name in value.split(",")} - {""}) if isinstance(value, str) else value


def split_lower(value: Any) -> Any:
    return _split(value.lower() if isinstance(value, str) else value)


CommaList = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Token = Annotated[SecretStr, AfterValidator(_check_header_safe)]
HttpUrl = Annotated[str, _url("http", "https")]
NatsUrl = Annotated[str, _url("nats", "tls")]
DatabaseUrl = Annotated[str, _url("postgresql", "postgres"), AfterValidator(_check_parameters)]
File = Annotated[Path, AfterValidator(Path.expanduser), AfterValidator(_check_readable)]
