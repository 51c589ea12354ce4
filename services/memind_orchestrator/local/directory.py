"""The data directory: its lock, and the `env` file that holds the stack's addresses and tokens."""

import fcntl
import os
import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values, set_key

from memind_orchestrator.settings import from_environment
from memind_schemas.errors import SETTING_PREFIX, SetupError
from memind_schemas.roles import ROLES

HOST = "127.0.0.1"
DEFAULT_PORTS = {"URL": 7420, "NATS_URL": 7422, "DATABASE_URL": 0}

_BEFORE_A_FIRST_START = {"logs", "lock", "lost+found", ".DS_Store"}


@contextmanager
def locked(data_dir: Path) -> Iterator[None]:
    """Make the directory, private, and hold it against a second `up`."""
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        foreign = {entry.name for entry in data_dir.iterdir()} - _BEFORE_A_FIRST_START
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
        yield


def read(data_dir: Path) -> dict[str, str]:
    try:
        values = dotenv_values(data_dir / "env", encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SetupError(f"{data_dir / 'env'} cannot be read; save it as UTF-8") from None
    return {name.upper(): value for name, value in values.items() if value}


def addresses_and_tokens(
    saved: Mapping[str, str], http_port: int | None, nats_port: int | None
) -> dict[str, str]:
    """What the last start used, where nothing says otherwise, so that callers need no new settings."""
    known = {**saved, **from_environment()}
    tokens = {
        name: known.get(name) or f"{user}_{secrets.token_urlsafe(32)}"
        for user in (*ROLES, "internal")
        for name in [f"{SETTING_PREFIX}{user.upper()}_TOKEN"]
    }
    last = {name: urlsplit(saved.get(SETTING_PREFIX + name, "")) for name in DEFAULT_PORTS}
    asked = {"URL": http_port, "NATS_URL": nats_port, "DATABASE_URL": None}
    with ExitStack() as held:
        port = {
            name: _reserve(held, asked[name], last[name].port or DEFAULT_PORTS[name])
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
    """Whatever else someone has put in the file stays."""
    file, saved = data_dir / "env", read(data_dir)
    file.touch(0o600)
    for name, value in values.items():
        if saved.get(name) != value:
            set_key(file, name, value, quote_mode="never" if _is_plain(value) else "always")
    file.chmod(0o600)
    with file.open() as written:
        os.fsync(written.fileno())  # it holds the only copy of the database's password


def _is_plain(value: str) -> bool:
    return all(character.isalnum() or character in "_-.:/@+=" for character in value)


def _reserve(held: ExitStack, asked: int | None, preferred: int) -> int:
    """The port that was asked for; or else the preferred one if it is free, and any other if not."""
    for port in (preferred, 0) if asked is None else (asked,):
        try:
            return int(held.enter_context(socket.create_server((HOST, port))).getsockname()[1])
        except OSError as error:
            cause = os.strerror(error.errno or 0)
    raise SetupError(f"cannot listen on port {asked}: {cause}")
