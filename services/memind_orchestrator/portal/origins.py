"""Restricts where Portal sends its token and events: to loopback, or to origins named in its environment."""

from ipaddress import ip_address

from yarl import URL

from memind_orchestrator.portal.settings import PortalSettings
from memind_schemas.errors import SETTING_PREFIX, SetupError

_API_PORTS = {"http": 80, "https": 443}
_BROKER_PORTS = {"nats": 4222, "tls": 4222}


def choose(settings: PortalSettings, url: str | None, nats_url: str | None) -> tuple[str, str | None]:
    """The api's and the broker's addresses: the arguments, which must be allowed, or else the settings."""
    declared = {
        _origin(address, _API_PORTS | _BROKER_PORTS, SETTING_PREFIX + name)
        for name, addresses in (
            ("URL", [settings.url] if settings.url else []),
            ("NATS_URL", _servers(settings.nats_url)),
            ("ALLOWED_ORIGINS", settings.allowed_origins),
        )
        for address in addresses
    }

    def allowed(address: str, ports: dict[str, int], name: str) -> str:
        origin = _origin(address, ports, name)
        if origin not in declared and not _is_loopback(URL(origin).host or ""):
            raise SetupError(f"{name}: {origin} is not loopback; add it to {SETTING_PREFIX}ALLOWED_ORIGINS")
        return origin

    if not (api := (url or settings.url or "").strip()):
        raise SetupError(f"{SETTING_PREFIX}URL: is not set")
    # Return the normalised addresses that were checked. Another URL parser might read the input differently.
    servers = [allowed(each, _BROKER_PORTS, "nats_url") for each in _servers(nats_url or settings.nats_url)]
    return allowed(api, _API_PORTS, "url") + URL(api).raw_path.rstrip("/"), ",".join(servers) or None


def _servers(listed: str | None) -> list[str]:
    return listed.split(",") if listed else []


def _origin(address: str, ports: dict[str, int], name: str) -> str:
    try:
        url = URL(address.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ports or not url.host or url.user or url.password:
        raise SetupError(f"{name}: write each address as {'|'.join(ports)}://HOST:PORT, without credentials")
    return f"{url.scheme}://{url.host_subcomponent}:{url.explicit_port or ports[url.scheme]}"


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
