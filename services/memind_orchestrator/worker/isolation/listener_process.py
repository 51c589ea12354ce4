"""The first program in a sandbox that has a gateway. It opens listening sockets there, and becomes the real program.

A socket belongs to the network namespace that it was made in, whoever holds it. So the worker, once it has been
sent these, accepts the program's connections itself, and no relay runs in the sandbox.

Its arguments are the ports, joined by commas, and then the program's. Descriptor 3 is a Unix socket to the worker.
It imports only built-in modules, as `socket` alone would double the time that it takes.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import posix
import sys

WORKER_DESCRIPTOR = 3


def main() -> None:
    ports, *argv = sys.argv[1:]
    listeners = []
    for port in ports.split(","):
        listeners.append(listener := _socket.socket())
        listener.bind(("127.0.0.1", int(port)))
        listener.listen(128)
    descriptors = b"".join(listener.fileno().to_bytes(4, sys.byteorder) for listener in listeners)
    worker = _socket.socket(fileno=WORKER_DESCRIPTOR)
    worker.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    worker.close()
    for number in (
        _signal.SIGPIPE,
        _signal.SIGXFSZ,
    ):  # Python ignores these, and the program would inherit that
        _signal.signal(number, _signal.SIG_DFL)
    try:
        posix.execv(argv[0], argv)
    except OSError as error:
        print(f"cannot start {argv[0]}: {error}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main()
