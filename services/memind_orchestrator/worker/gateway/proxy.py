"""An HTTP proxy that reaches only the listed hosts. It reads a request's head, and then copies bytes."""

import asyncio
import base64
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from ipaddress import ip_address
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from memind_orchestrator.worker.listed_hosts import Host

CONNECT_SECONDS = 30
_HEAD_END = b"\r\n\r\n"
_REPLACED_HEADERS = (b"connection:", b"host:", b"proxy-")

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def operator_proxy(env: Mapping[str, str], url: URL) -> URL | None:
    """The proxy that an adapter's own `https_proxy`, `http_proxy` and `no_proxy` choose for `url`."""
    lowered = {name.lower(): value for name, value in sorted(env.items())}
    proxy = lowered.get(f"{url.scheme}_proxy") or lowered.get("all_proxy")
    bypass = {"no": lowered.get("no_proxy", "")}
    if (
        not proxy
        or Host(url.host or "", None).is_loopback
        or proxy_bypass_environment(f"{url.host}:{url.port}", bypass)
    ):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


class HostProxy:
    def __init__(
        self, hosts: Sequence[Host], env: Mapping[str, str], note_refusal: Callable[[str], None]
    ) -> None:
        self._hosts = hosts
        self._env = env
        self._note_refusal = note_refusal

    async def serve(self, program: Connection) -> None:
        reader, writer = program
        try:
            request_line, *headers = (
                (await reader.readuntil(_HEAD_END)).removesuffix(_HEAD_END).split(b"\r\n")
            )
            method, target, version = request_line.decode("ascii").split(" ")
            url = URL(f"https://{target}" if method == "CONNECT" else target)
            name, port = url.raw_host, url.port
            if (
                not name
                or not port
                or not target.isprintable()
                or (method != "CONNECT" and url.scheme != "http")
            ):
                raise ValueError(target)
        except (ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            return _answer(
                writer, "400 Bad Request", "this is an HTTP proxy; send CONNECT, or a whole http:// URL"
            )
        allowing = [host for host in self._hosts if host.allows(name, port)]
        if not allowing:
            refusal = f"refused a connection to {name!r:.255} port {port}; to allow it, list it in `network`"
            self._note_refusal(refusal)
            return _answer(writer, "403 Forbidden", refusal)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if proxy := operator_proxy(self._env, url):
                    server = await _tunnel(proxy, f"{url.host_subcomponent}:{port}")
                else:
                    server = await _connect(
                        name, port, may_be_local=not all(each.is_wildcard for each in allowing)
                    )
        except (OSError, UnicodeError) as error:
            failure = f"could not connect to {name!r:.255} port {port}: {str(error) or 'timed out'}"
            self._note_refusal(failure)
            return _answer(writer, "502 Bad Gateway", failure)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 Connection established" + _HEAD_END)
        else:
            # The connection is closed after one request, as the program's next one may be for another host.
            start = f"{method} {url.raw_path_qs} {version}\r\nHost: {url.host_port_subcomponent}\r\nConnection: close"
            kept = (header for header in headers if not header.lower().startswith(_REPLACED_HEADERS))
            server[1].write(b"\r\n".join([start.encode(), *kept]) + _HEAD_END)
        return await _splice(program, server)

    async def forward(self, host: Host, program: Connection) -> None:
        """Join a connection on the sandbox's loopback to the same port on this machine's."""
        try:
            server = await asyncio.open_connection(host.name, host.port)
        except OSError as error:
            return self._note_refusal(f"could not connect to {host.name!r} port {host.port}: {error}")
        return await _splice(program, server)


async def _connect(name: str, port: int, *, may_be_local: bool) -> Connection:
    """Connect. Anyone may own a name below a wildcard, so it may not be loopback or link-local."""
    error = OSError("its address is on this machine, or link-local; list the name itself to allow that")
    for *_, (address, *_) in await asyncio.get_running_loop().getaddrinfo(
        name, port, type=socket.SOCK_STREAM
    ):
        ip = ip_address(address)
        ip = getattr(ip, "ipv4_mapped", None) or ip
        if may_be_local or not (ip.is_loopback or ip.is_link_local or ip.is_unspecified):
            try:
                return await asyncio.open_connection(str(address), port)
            except OSError as refused:
                error = refused
    raise error


async def _tunnel(proxy: URL, authority: str) -> Connection:
    """Plain HTTP is tunnelled too: on an open connection to the proxy, a program could ask for any host."""
    lines = [f"CONNECT {authority} HTTP/1.1", f"Host: {authority}"]
    if proxy.user:
        credentials = base64.b64encode(f"{proxy.user}:{proxy.password or ''}".encode()).decode()
        lines.append(f"Proxy-Authorization: Basic {credentials}")
    reader, writer = await asyncio.open_connection(
        proxy.host, proxy.port, ssl=proxy.scheme == "https" or None
    )
    with ExitStack() as unless_connected:
        unless_connected.callback(writer.close)
        writer.write("\r\n".join(lines).encode() + _HEAD_END)
        with suppress(asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            if (await reader.readuntil(_HEAD_END)).split()[1:2] == [b"200"]:
                unless_connected.pop_all()
                return reader, writer
    raise OSError(f"the proxy {proxy.host} refused a tunnel")


async def _splice(one: Connection, other: Connection) -> None:
    """Copy both ways, until both have ended or either breaks."""
    with closing(other[1]):
        try:
            async with asyncio.TaskGroup() as copies:
                copies.create_task(_copy(one[0], other[1]))
                copies.create_task(_copy(other[0], one[1]))
        except* OSError:
            pass


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while (chunk := await reader.read(65536)) and not writer.is_closing():
        writer.write(chunk)
        await writer.drain()
    if writer.can_write_eof() and not writer.is_closing():
        writer.write_eof()
    else:
        writer.close()


def _answer(writer: asyncio.StreamWriter, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    writer.write(
        f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close".encode() + _HEAD_END + body
    )
