"""Opens one PostgreSQL connection from a URL that was written for libpq.

asyncpg knows only some of libpq's parameters, and sends the others to the server as settings.
"""

import ssl
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import asyncpg

from memind_schemas.errors import SETTING_PREFIX, Refusal, SetupError

HOST_TIMEOUT_SECONDS = 3
"""How long one of several hosts may take to answer, unless the URL has a `connect_timeout`."""

_DRIVER_TIMEOUT_SECONDS = 60

# Every use of a connection has a deadline, so TCP's own timers add nothing. The settings have already refused
# the values of `channel_binding` and `gssencmode` that must not be ignored.
_IGNORED = {
    "channel_binding",
    "client_encoding",
    "fallback_application_name",
    "gssencmode",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "sslcompression",
    "sslsni",
    "tcp_user_timeout",
}


class Connector:
    """Connects to the first suitable host of a URL, starting with the one that worked last time."""

    def __init__(self, url: str) -> None:
        address, parameters = split_url(url)
        hosts = urlsplit(address).netloc.rpartition("@")[2]
        timeout = int(parameters.pop("connect_timeout", HOST_TIMEOUT_SECONDS if "," in hosts else 0))
        self._timeout = timeout if timeout > 0 else _DRIVER_TIMEOUT_SECONDS
        kept = {name: value for name, value in parameters.items() if name not in _IGNORED}
        # asyncpg has one timeout for all hosts, so a silent one would hide the rest. Each gets a URL of its own.
        start = address.index("://") + 3 + len(urlsplit(address).netloc) - len(hosts)
        before, after = address[:start], address[start + len(hosts) :]
        self._urls = [join_url(before + host + after, kept) for host in hosts.split(",")]

    async def connect(self, *_: Any, **options: Any) -> "asyncpg.Connection[Any]":
        """Takes the arguments of `asyncpg.connect`, as a pool passes them."""
        causes = []
        for url in list(self._urls):
            try:
                connection: asyncpg.Connection[Any] = await asyncpg.connect(
                    url, timeout=self._timeout, **options
                )
            except TimeoutError:
                causes.append("no answer within the connect_timeout")
            except asyncpg.UndefinedObjectError as error:
                causes.append(f"{error}; remove it from {SETTING_PREFIX}DATABASE_URL")
            except asyncpg.TargetServerAttributeNotMatched:
                causes.append("not the primary, or not as target_session_attrs asks")
            except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
                causes.append(str(error))
            except ValueError:  # its message may quote the password
                causes.append(f"{SETTING_PREFIX}DATABASE_URL is not a valid address")
            else:
                self._urls.sort(key=url.__ne__)
                return connection
        raise Refusal("unavailable", f"PostgreSQL: {'; '.join(causes)}")


def split_url(url: str) -> tuple[str, dict[str, str]]:
    """Return a URL's address and its parameters, in a form that asyncpg and every supported libpq understand."""
    address, _, query = url.partition("?")
    parameters = dict(parse_qsl(query))
    if parameters.get("sslrootcert") == "system":
        if not (authorities := ssl.get_default_verify_paths().cafile):
            raise SetupError("sslrootcert=system: the system's authorities were not found; set SSL_CERT_FILE")
        parameters |= {"sslrootcert": authorities, "sslmode": "verify-full"}
    if "," in urlsplit(address).netloc.rpartition("@")[2] + parameters.get("host", ""):
        parameters.setdefault("target_session_attrs", "primary")
    return address, parameters


def join_url(address: str, parameters: dict[str, str]) -> str:
    return f"{address}?{urlencode(parameters, quote_via=quote)}" if parameters else address
