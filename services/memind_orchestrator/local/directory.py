"""The data directory: its lock, and the `env` file that holds the stack's addresses and tokens."""

import fcntl
import os
import secrets
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values, set_key

from memind_orchestrator.settings import from_environment
from memind_schemas.errors import SETTING_PREFIX, SetupError
from memind_schemas.roles import ROLES

HOST = "127.0.0.1"
DEFAULT_PORTS = {"URL": 7420, "NATS_URL": 7422, "DATABASE_URL": 0}

_CHILDREN_SECONDS = 60
_ALLOWED_IN_NEW_DIRECTORY = {"logs", "lock", "lost+found", ".DS_Store"}


@contextmanager
def locked(data_dir: Path) -> Iterator[int]:
    """Create the directory with owner-only access, and lock it so that no second `up` can use it.

    Yields a descriptor for child processes to inherit. The next `up` waits until all of them have exited, because
    the children of one that was killed take a moment to stop.
    """
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        foreign = {entry.name for entry in data_dir.iterdir()} - _ALLOWED_IN_NEW_DIRECTORY
        if foreign and not (data_dir / "env").is_file():
            raise SetupError(f"{data_dir} holds other files, and no `env`; give --data-dir a new folder")
        (data_dir / "logs").mkdir(exist_ok=True)
        data_dir.chmod(0o700)
    except OSError as error:
        raise SetupError(f"cannot use {data_dir} as the data directory: {error.strerror}") from None
    with (data_dir / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SetupError(f"another `up` is using {data_dir}; stop it, or pass --data-dir") from None
        with (data_dir / "logs" / "children.lock").open("w") as children:
            _wait_for_children(children.fileno(), data_dir)
            yield children.fileno()


def _wait_for_children(descriptor: int, data_dir: Path) -> None:
    deadline = time.monotonic() + _CHILDREN_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    raise SetupError(f"processes of an earlier `up` are still using {data_dir}; stop them")


def read(data_dir: Path) -> dict[str, str]:
    try:
        values = dotenv_values(data_dir / "env", encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError(f"{data_dir / 'env'} cannot be read; save it as UTF-8") from None
    return {name.upper(): value for name, value in values.items() if value}


def addresses_and_tokens(
    saved: Mapping[str, str], http_port: int | None, nats_port: int | None
) -> dict[str, str]:
    """Choose the stack's addresses and tokens. Saved values are reused by default, so callers' settings stay valid."""
    known = {**saved, **from_environment()}
    tokens = {
        name: known.get(name) or f"{user}_{secrets.token_urlsafe(32)}"
        for user in (*ROLES, "internal")
        for name in [f"{SETTING_PREFIX}{user.upper()}_TOKEN"]
    }
    last = {name: urlsplit(saved.get(SETTING_PREFIX + name, "")) for name in DEFAULT_PORTS}
    asked = {"URL": http_port, "NATS_URL": nats_port, "DATABASE_URL": None}
    with ExitStack() as sockets:
        port = {
            name: _reserve_port(sockets, asked[name], last[name].port or DEFAULT_PORTS[name])
            for name in sorted(asked, key=lambda name: not asked[name])
        }
    password = last["DATABASE_URL"].password or secrets.token_urlsafe(32)
    return {
        f"{SETTING_PREFIX}URL": f"http://{HOST}:{port['URL']}",
        f"{SETTING_PREFIX}NATS_URL": f"nats://{HOST}:{port['NATS_URL']}",
        f"{SETTING_PREFIX}DATABASE_URL": f"postgresql://memind:{password}@{HOST}:{port['DATABASE_URL']}/memind",
        **tokens,
    }


def save(data_dir: Path, values: Mapping[str, str]) -> None:
    """Write `values` to the `env` file, keeping its other lines."""
    file, saved = data_dir / "env", read(data_dir)
    file.touch(0o600)
    for name, value in values.items():
        if saved.get(name) != value:
            set_key(file, name, value, quote_mode="never" if _needs_no_quotes(value) else "always")
    file.chmod(0o600)
    with file.open() as written:
        os.fsync(written.fileno())  # it holds the only copy of the database's password


def _needs_no_quotes(value: str) -> bool:
    return all(character.isalnum() or character in "_-.:/@+=" for character in value)


def _reserve_port(sockets: ExitStack, asked: int | None, preferred: int) -> int:
    """Bind a port until `sockets` closes: `asked` if it is given, else `preferred` if it is free, else any."""
    for port in (preferred, 0) if asked is None else (asked,):
        try:
            return int(sockets.enter_context(socket.create_server((HOST, port))).getsockname()[1])
        except OSError as error:
            cause = os.strerror(error.errno or 0)
    raise SetupError(f"cannot listen on port {asked}: {cause}")
