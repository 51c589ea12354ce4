"""The entries of a `network` list, and which connections they allow."""

import re
from ipaddress import ip_address
from typing import NamedTuple, Self

_ENTRY = re.compile(r"(?P<name>(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:]+\])(:(?P<port>[0-9]{1,5}))?")
_FIRST_UNPRIVILEGED_PORT = 1024

MODEL_PORT = 61_998
PROXY_PORT = 61_999
"""The gateway's ports on the sandbox's own loopback. Linux picks no port this high by itself."""


class Host(NamedTuple):
    name: str
    """A name or an address. `*.example.com` stands for every name below example.com."""
    port: int | None
    """None for any port."""

    @classmethod
    def parse(cls, entry: str) -> Self:
        found = _ENTRY.fullmatch(entry.lower())
        port = int(found["port"]) if found and found["port"] else None
        if found is None or (port is not None and not 0 < port < 65536):
            raise ValueError(
                f'"{entry}" is not a host; write it as "example.com", "*.example.com" or "host:443"'
            )
        host = cls(found["name"].strip("[]"), port)
        if host.is_loopback and ((port or 0) < _FIRST_UNPRIVILEGED_PORT or port in (MODEL_PORT, PROXY_PORT)):
            raise ValueError(
                f'"{entry}" is this machine, so it needs a port, as in "localhost:8080": '
                f"{_FIRST_UNPRIVILEGED_PORT} or above, and neither {MODEL_PORT} nor {PROXY_PORT}"
            )
        return host

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.name).is_loopback
        except ValueError:
            return self.name == "localhost"

    @property
    def is_wildcard(self) -> bool:
        return self.name.startswith("*")

    def allows(self, name: str, port: int) -> bool:
        matches = name.endswith(self.name[1:]) if self.is_wildcard else name == self.name
        return matches and self.port in (None, port)
