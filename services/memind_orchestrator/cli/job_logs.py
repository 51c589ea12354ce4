"""Prints a job's output. An agent wrote it, so whatever could control a terminal is escaped, also in a pipe."""

import click

from memind_orchestrator.cli import output
from memind_schemas.output import OutputEnd, OutputEvent, OutputGap, OutputText


class LogPrinter:
    """Writes the text to standard output, and notices about it to standard error."""

    def __init__(self) -> None:
        self._attempt = 1
        self._in_line = False
        self._held_return = ""

    def print(self, event: OutputEvent) -> None:
        if not isinstance(event, OutputEnd) and event.attempt != self._attempt:
            self._attempt = event.attempt
            self._notice(f"attempt {event.attempt}")
        match event:
            case OutputText(text=text):
                self._write(text)
            case OutputGap(skipped_bytes=None):
                self._notice("the end of this attempt's output did not arrive")
            case OutputGap(skipped_bytes=count):
                self._notice(f"{count} bytes skipped")
            case OutputEnd(status=status, reason=reason):
                self._notice(f"job {status}: {reason}" if reason else f"job {status}")

    def _write(self, text: str) -> None:
        # A final carriage return waits for the next text, which may begin with its line feed.
        text = self._held_return + text
        self._held_return = "\r" if text.endswith("\r") else ""
        text = text.removesuffix("\r").replace("\r\n", "\n").replace("\r", "\n")
        lines = ("\t".join(map(output.printable, line.split("\t"))) for line in text.split("\n"))
        click.echo("\n".join(lines), nl=False)
        if text:
            self._in_line = not text.endswith("\n")

    def _notice(self, text: str) -> None:
        if self._in_line:
            click.echo()
        self._in_line, self._held_return = False, ""
        click.echo(f"--- {output.printable(text)} ---", err=True)
