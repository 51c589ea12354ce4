"""Builds the /etc that a sandbox sees: the files that the system's tools need, and none that hold secrets.

It is one folder of copies, because a mount for each file would slow down the start of every job.
"""

import hashlib
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

ETC = Path("/etc")
# Not the whole of /etc: that is where services, this one included, keep their secrets.
PATTERNS = (
    *("alternatives", "group", "passwd", "ld.so.*", "localtime", "timezone", "locale.alias", "*-release"),
    *("debian_version", "protocols", "services", "mime.types", "magic*", "fonts", "groff", "terminfo"),
    *("java*", ".java", "maven/m2.conf", "maven/logging", "mono", "perl", "php", "python3*", "R", "texmf"),
    *("ca-certificates", "crypto-policies", "pki/ca-trust", "pki/java", "pki/tls/cert.pem", "pki/tls/certs"),
    *("pki/tls/openssl.cnf", "ssl/ca-bundle.pem", "ssl/cert.pem", "ssl/certs", "ssl/openssl.cnf"),
)
NAME_SERVICE = (ETC / "hosts", ETC / "nsswitch.conf", ETC / "resolv.conf")
"""Mounted over the folder's own, for a program that shares the machine's network."""


def build(cache: Path, mount_points: Sequence[Path]) -> Path:
    """Build the folder in `cache`. It is named by its digest, so workers share it until /etc changes."""
    entries = dict(
        entry for pattern in PATTERNS for path in sorted(ETC.glob(pattern)) for entry in _public(path)
    )
    own = {
        "hosts": f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }
    versions = [(path, status.st_ctime_ns, status.st_size) for path, status in entries.items()]
    folder = cache / hashlib.sha256(repr((versions, own, mount_points)).encode()).hexdigest()[:16]
    if folder.is_dir():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as temporary:
        draft = Path(temporary, "etc")
        for path in (*entries, *mount_points):
            _add(path, draft / path.relative_to(ETC), empty=path in mount_points)
        for name, text in own.items():
            (draft / name).write_text(text)
        with suppress(OSError):  # another worker was faster
            draft.rename(folder)
    return folder


def _public(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The world-readable files at and below `path`."""
    status = path.lstat()
    if status.st_mode & stat.S_IROTH:
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            for child in sorted(path.iterdir()):
                yield from _public(child)


def _add(path: Path, copy: Path, *, empty: bool) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    # A link at the top may lead out of what the sandbox shows, as on NixOS, so there the file itself is copied.
    if path.is_symlink() and not empty and not (path.parent == ETC and path.is_file()):
        copy.symlink_to(path.readlink())
    elif path.is_dir():
        copy.mkdir(exist_ok=True)
    elif empty:
        copy.touch()
    elif path.is_file():
        shutil.copy(path, copy)
