"""The Agent Client Protocol's transport for a program: lines of JSON on its standard input and output."""

import asyncio
import json
import socket
from typing import Any

from memind_orchestrator.worker.adapters.acp_session import Message, ProtocolError, output_limit
from memind_orchestrator.worker.job_log import JobLog

MIB = 1024 * 1024
MAX_LINE_MIB = 16


class StdioTransport:
    """Call `open` before anything else."""

    def __init__(self, log: JobLog, max_output_mib: int) -> None:
        self._log = log
        self._max_output_mib = max_output_mib
        self._bytes_received = 0

    async def open(self) -> tuple[socket.socket, socket.socket]:
        """The program's standard input and output.

        They are separate sockets, because a program that uses asyncio takes a readable output for a closed one.
        """
        to_program, stdin = socket.socketpair()
        from_program, stdout = socket.socketpair()
        _, self._input = await asyncio.open_unix_connection(sock=to_program)
        self._lines, self._output = await asyncio.open_unix_connection(
            sock=from_program, limit=MAX_LINE_MIB * MIB
        )
        return stdin, stdout

    async def send(self, message: Message) -> None:
        self._input.write(json.dumps(message).encode() + b"\n")
        await self._input.drain()

    async def receive(self) -> Any:
        line = await self._read_line()
        try:
            return json.loads(line)
        except (ValueError, RecursionError):
            self._log.write(line)
            raise ProtocolError(
                "the line above is not JSON; check that argv starts the agent's ACP mode"
            ) from None

    async def close(self) -> None:
        self._input.transport.abort()
        self._output.transport.abort()

    async def _read_line(self) -> bytes:
        try:
            line = await self._lines.readline()
        except ValueError:
            raise output_limit(f"the agent wrote a line of more than {MAX_LINE_MIB} MiB") from None
        if not line:
            raise ConnectionError("the agent closed its standard output")
        self._bytes_received += len(line)
        if self._bytes_received > self._max_output_mib * MIB:
            raise output_limit(f"the agent wrote more than max_output_mib, which is {self._max_output_mib}")
        return line
