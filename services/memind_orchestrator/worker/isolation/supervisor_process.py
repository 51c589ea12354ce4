"""The supervisor: runs one job's processes at a time, and kills them before the job's lease can expire.

It is a separate process, so it still acts when the worker is frozen or dead. It is a subreaper, so a
process that daemonises stays its descendant. It imports only the standard library, so it is cheap to fork.

Standard input is a packet socket that carries JSON. A launch message comes with descriptors for the program.
{"deadline": ...} extends the deadline, and {"grace": ...} asks for a stop. The supervisor replies when
every process of the launch has ended.

{"pause": true} asks that no process of a sandbox runs until {"pause": false}. The supervisor replies
{"paused": true} once that is so. If it cannot pause them all, it ends the launch instead.
"""

import ctypes
import fcntl
import json
import os
import re
import resource
import select
import shutil
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NoReturn

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_CAPBSET_DROP = 24
PR_SET_CHILD_SUBREAPER = 36
CAP_SYS_PTRACE = 19
PTRACE_DETACH = 17
PTRACE_SEIZE = 0x4206
PTRACE_INTERRUPT = 0x4207
PTRACE_O_EXITKILL = 0x100000
MAX_DESCRIPTORS = 4
MAX_MESSAGE_BYTES = 256 * 1024
# Killing starts this long before the deadline, so that it is over by then.
KILL_LEAD = 0.2
POLL = 0.01
# Timeouts pause while the machine is suspended, so this bounds how long a job outlives its lease after a resume.
LONGEST_WAIT = 0.1
PAUSE_TIMEOUT = 5
PAUSED = b'{"paused": true}'
# A thread's status if it has ended, or is held by a tracer outside its sandbox, whose id reads as 0 there.
CANNOT_RUN = re.compile(rb"^State:\t([ZX]|t.*^TracerPid:\t0$)", re.MULTILINE | re.DOTALL)

libc = ctypes.CDLL(None, use_errno=True)


def prctl(option: int, value: int) -> None:
    if libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), f"prctl {option} failed")


def ptrace(request: int, thread: int, data: int = 0) -> bool:
    return bool(libc.ptrace(request, thread, None, ctypes.c_void_p(data)) == 0)


def now() -> float:
    """A clock that, like the engine's lease and unlike `time.monotonic`, counts time spent suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def to_boot_clock(monotonic: float) -> float:
    return now() + monotonic - time.monotonic()


def generations() -> Iterator[list[int]]:
    """The ids of this process's descendants: its children, then their children, and so on."""
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError), open(f"/proc/{entry}/stat", "rb") as stat:  # noqa: PTH123
            children.setdefault(int(stat.read().rpartition(b")")[2].split()[1]), []).append(int(entry))
    generation = [os.getpid()]
    while generation := [child for parent in generation for child in children.pop(parent, [])]:
        yield generation


def signal_descendants(number: int, spared_generations: int = 0) -> bool:
    targets = [pid for generation in list(generations())[spared_generations:] for pid in generation]
    for pid in targets:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
    return bool(targets)


def threads_of(pid: int | str, proc: str = "/proc") -> list[int]:
    return [int(thread) for thread in os.listdir(f"{proc}/{pid}/task")]  # noqa: PTH208


def pause_thread(thread: int) -> bool:
    """Not with SIGSTOP, which a program can undo with a timer that sends it SIGCONT."""
    return ptrace(PTRACE_SEIZE, thread, PTRACE_O_EXITKILL) and ptrace(PTRACE_INTERRUPT, thread)


def paused_threads(init: int) -> set[int] | None:
    """Every thread in the sandbox whose first process is `init`, or None if one of them may still run."""
    proc, threads = f"/proc/{init}/root/proc", set()
    try:
        for pid in filter(str.isdigit, os.listdir(proc)):  # noqa: PTH208
            for thread in threads_of(pid, proc):
                with open(f"{proc}/{pid}/task/{thread}/status", "rb") as status:  # noqa: PTH123
                    if not CANNOT_RUN.search(status.read()):
                        return None
                threads.add(thread)
    except OSError:  # One has just ended, and may have started another first.
        return None
    return threads


def exec_program(launch: dict[str, Any], descriptors: list[int]) -> NoReturn:
    """`descriptors` become the program's 0, 1, 2 and so on."""
    try:
        copies = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, MAX_DESCRIPTORS) for each in descriptors]
        for descriptor in descriptors:
            os.close(descriptor)
        for number, copy in enumerate(copies):
            os.dup2(copy, number)
        if not launch["wrappers"]:
            with suppress(OSError):  # With this capability, root could read the worker's keys from /proc.
                prctl(PR_CAPBSET_DROP, CAP_SYS_PTRACE)
        os.setsid()
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        for kind, wanted in launch["limits"]:
            hard = resource.getrlimit(kind)[1]
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            resource.setrlimit(kind, (limit, limit))
        os.chdir(launch["cwd"])
        os.execve(launch["argv"][0], launch["argv"], launch["env"])
    except Exception as error:
        os.write(2, f"cannot start {launch['argv'][0]}: {error}\n".encode(errors="replace"))
    finally:
        os._exit(127)


class ProcessTree:
    """One launch, from its start until the last of its processes is reaped."""

    def __init__(self, worker: socket.socket, wakeups: int, launch: dict[str, Any], pid: int) -> None:
        self.worker = worker
        self.wakeups = wakeups
        self.pid = pid
        self.wrappers: int = launch["wrappers"]
        self.deadline = to_boot_clock(launch["deadline"])
        self.grace_ends = float("inf")
        self.sigterm_pending = False
        self.status: int | None = None
        self.ending = "exited"
        self.paused: dict[int, int] = {}
        """For each paused thread, the signal that it was about to receive, or 0."""

    def run(self) -> None:
        while self.reap() and self.status is None and self.ending != "abandoned":
            remaining = min(self.deadline - KILL_LEAD, self.grace_ends) - now()
            if remaining <= 0:
                if self.ending == "exited":
                    self.ending = "fenced"
                break
            # Bubblewrap kills the whole sandbox on SIGTERM, so only its descendants get the signal.
            # The program may not have started yet, so keep trying until some process receives it.
            if self.sigterm_pending and signal_descendants(signal.SIGTERM, self.wrappers):
                self.sigterm_pending = False
            if self.wait(
                POLL if self.sigterm_pending else min(remaining, LONGEST_WAIT), self.worker.fileno()
            ):
                self.handle_message()
        if self.status is not None and self.wrappers and self.reap():
            self.wait(LONGEST_WAIT)  # The sandbox is exiting. Waiting for it avoids a scan of /proc.
        while self.reap():
            signal_descendants(signal.SIGKILL)
            self.wait(POLL)

    def handle_message(self) -> None:
        message = receive(self.worker)[0]
        if not message:
            self.ending = "abandoned"
        elif "grace" in message:
            self.ending = "stopped"
            self.sigterm_pending = True
            self.grace_ends = now() + (0 if self.paused else message["grace"])
        elif message.get("pause") is False:
            self.resume()
        elif "pause" in message:
            if self.pause():
                with suppress(ConnectionError):
                    self.worker.send(PAUSED)
            else:
                self.ending, self.grace_ends = "stopped", now()
        elif now() < self.deadline:  # Ignore a renewal that a suspend delayed past the deadline.
            self.deadline = to_boot_clock(message["deadline"])

    def pause(self) -> bool:
        """Pause every thread in the sandbox, and say whether that worked."""
        gives_up = now() + PAUSE_TIMEOUT
        inside = self.sandboxed_processes()
        if not inside or not pause_thread(init := inside[0]):
            return False
        while now() < gives_up:
            for pid in inside:
                with suppress(OSError):
                    for thread in threads_of(pid):
                        pause_thread(thread)
            self.wait(POLL)
            # A thread may start another just before it pauses. The second look would find that one.
            is_paused = (threads := paused_threads(init)) and threads == paused_threads(init)
            if not self.reap() or self.status is not None:
                return False
            if is_paused:
                return True
            inside = self.sandboxed_processes()
        return False

    def resume(self) -> None:
        while self.paused:
            ptrace(PTRACE_DETACH, *self.paused.popitem())

    def sandboxed_processes(self) -> list[int]:
        """The sandbox's init process comes first. Only bwrap itself is outside."""
        return [pid for generation in list(generations())[1:] for pid in generation]

    def wait(self, seconds: float, *descriptors: int) -> bool:
        """Sleep until a child ends or a descriptor is readable, and say whether one is."""
        ready = select.select([self.wakeups, *descriptors], [], [], seconds)[0]
        if self.wakeups in ready:
            os.read(self.wakeups, 4096)
        return any(each in ready for each in descriptors)

    def reap(self) -> bool:
        """Collect the children that have ended and the threads that have paused, and say whether any are left."""
        try:
            while (changed := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = changed
                if os.WIFSTOPPED(status):
                    is_ptrace_event = status >> 16
                    self.paused[pid] = 0 if is_ptrace_event else os.WSTOPSIG(status)
                elif pid in self.paused:  # It was killed, and a paused init cannot notice that.
                    self.ending, self.grace_ends = "stopped", now()
                elif pid == self.pid:
                    self.status = os.waitstatus_to_exitcode(status)
        except ChildProcessError:
            return False
        return True


def receive(worker: socket.socket) -> tuple[dict[str, Any], list[int]]:
    try:
        message, descriptors, _, _ = socket.recv_fds(worker, MAX_MESSAGE_BYTES, MAX_DESCRIPTORS)
    except ConnectionError:
        return {}, []
    return json.loads(message or b"{}"), descriptors


def main() -> None:
    prctl(PR_SET_CHILD_SUBREAPER, 1)
    worker = socket.socket(fileno=0)
    wakeups, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # A service manager sends SIGTERM to every process of a draining worker; the supervisor must survive that.
    # The signals are blocked, not handled: a newly forked child would inherit the handler and ignore a stop.
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
    while (received := receive(worker))[0]:
        launch, descriptors = received
        if not descriptors:
            continue  # A late message for a launch that has already ended.
        reply: dict[str, Any] = {"ending": "fenced", "status": None}
        pid = None
        if time.monotonic() < launch["deadline"] - KILL_LEAD:
            pid = os.fork() or exec_program(launch, descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        if pid:
            tree = ProcessTree(worker, wakeups, launch, pid)
            tree.run()
            reply = {"ending": tree.ending, "status": tree.status}
        try:
            worker.send(json.dumps(reply).encode())
        except ConnectionError:
            shutil.rmtree(launch["scratch"], ignore_errors=True)


if __name__ == "__main__":
    main()
