"""Records an agent's turn, whichever protocol carries it: its messages, its tools and its permission requests."""

from memind_orchestrator.worker.assignment import SUCCEEDED, Result
from memind_orchestrator.worker.context import JobContext

# Far more than a summary shows, so that the summary is redacted before it is cut.
MAX_MESSAGE_CHARACTERS = 256 * 1024


class Turn:
    """All that an agent does in answer to one instruction."""

    def __init__(self, context: JobContext, approve_tools: bool) -> None:
        self.log = context.log
        self.is_empty = True
        """The agent has said nothing and used no tool."""
        self.last_message = ""
        self.last_chunk = ""
        """The last piece of text that is not blank, unless a tool was used after it."""
        self._context = context
        self._approve_tools = approve_tools
        self._message = ""
        self._message_id: str | None = None
        self._tool_denied = False

    def on_text(self, chunk: str, message_id: str | None) -> None:
        """Chunks make up one message until their id changes or a tool is used."""
        if self._message and message_id != self._message_id:
            self._message = ""
            self.log.write(b"\n")
        self._message_id = message_id
        self._message += chunk[: MAX_MESSAGE_CHARACTERS - len(self._message)]
        self.log.write(chunk.encode(errors="replace"))
        if chunk.strip():
            self.is_empty = False
            self.last_message, self.last_chunk = self._message, chunk.strip()

    def on_tool(self, title: str) -> None:
        self.is_empty = False
        self._message = self.last_chunk = ""
        self.log.note(f"using {title}")
        self._context.progress(f"using {title}")

    def decide_permission(self) -> bool:
        """Whether the agent may use the tool that it asks about. A refusal fails the turn."""
        if not self._approve_tools:
            self._tool_denied = True
            self.log.note("the agent asked to use a tool; set approve_tools, or configure it not to ask")
        return self._approve_tools

    def result(self) -> Result:
        return Result("failed", "tool_denied") if self._tool_denied else SUCCEEDED
