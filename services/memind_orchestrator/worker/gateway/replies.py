"""Reads a model's reply as it passes, streamed or not: its token counts, its text, and how it ended."""

import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import msgspec

_EVENT_END = re.compile(rb"\r?\n\r?\n")


class Tokens(NamedTuple):
    input: int
    """Includes those read from, and written to, the cache."""
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """Those of `cache_write` that Anthropic keeps for an hour, at a higher price."""


class EventSplitter:
    """Cuts a stream of server-sent events into whole events."""

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        searched = max(len(self.unfinished) - 3, 0)
        self.unfinished += chunk
        ends = [found.end() for found in _EVENT_END.finditer(self.unfinished, searched)]
        events = [bytes(self.unfinished[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        del self.unfinished[: ends[-1] if ends else 0]
        return events


def parse_json(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def event_data(event: bytes) -> Any:
    return parse_json(b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")))


class Reply(ABC):
    def __init__(self) -> None:
        self.tokens: Tokens | None = None
        """As last reported. Final only once the reply is complete."""
        self.complete = False
        self.hit_token_limit = False
        self.error: str | None = None
        """An error that the provider sent inside a reply with status 200."""
        self.generated_characters = 0
        """The length of its text, reasoning and tool calls, from which unreported usage is estimated."""
        self._text: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._text)

    def read(self, data: Any) -> None:
        """Take in a whole reply, or one event of a stream."""
        match data:
            case {"error": error} | {"response": {"error": error}} if error:
                self.error = str(error)
            case {"type": "error"}:
                self.error = str(data)
        if isinstance(data, dict):
            self._read(data)

    @abstractmethod
    def _read(self, data: dict[str, Any]) -> None: ...


class ChatReply(Reply):
    """OpenAI's chat completions."""

    def _read(self, data: dict[str, Any]) -> None:
        if usage := data.get("usage"):
            self.tokens = _openai_tokens(usage, "prompt_tokens", "completion_tokens")
        for choice in _objects(data.get("choices")):
            message = choice.get("delta") or choice.get("message")
            self.generated_characters += _characters(message)
            match message:
                case {"content": str(text)}:
                    self._text.append(text)
            if reason := choice.get("finish_reason"):
                self.complete, self.hit_token_limit = True, reason == "length"
            elif "message" in choice:
                self.complete = True


class ResponsesReply(Reply):
    """OpenAI's responses."""

    def _read(self, data: dict[str, Any]) -> None:
        self.generated_characters += _characters(data.get("delta"))
        match data.get("response", data):
            case {"status": "completed" | "incomplete" | "failed"} as response:
                self.complete = True
                self.hit_token_limit = response.get("incomplete_details") == {"reason": "max_output_tokens"}
                self.generated_characters = self.generated_characters or _characters(response.get("output"))
                if usage := response.get("usage"):
                    self.tokens = _openai_tokens(usage, "input_tokens", "output_tokens")
                parts = [
                    part
                    for item in _objects(response.get("output"))
                    for part in _objects(item.get("content"))
                ]
                self._text = [
                    str(part.get("text", "")) for part in parts if part.get("type") == "output_text"
                ]


class MessagesReply(Reply):
    """Anthropic's messages."""

    def __init__(self) -> None:
        super().__init__()
        self._usage: dict[str, Any] = {}

    def _read(self, data: dict[str, Any]) -> None:
        match data:
            case {"type": "message_start", "message": {"usage": usage}}:
                self._update_usage(usage)
            case {"type": "content_block_delta", "delta": dict(delta)}:
                self._add(delta)
            case {"type": "message_delta", "delta": dict(delta)}:
                self._update_usage(data.get("usage"))
                self.hit_token_limit = delta.get("stop_reason") == "max_tokens"
            case {"type": "message_stop"}:
                self.complete = True
            case {"content": list(blocks)}:
                self._update_usage(data.get("usage"))
                self.complete, self.hit_token_limit = True, data.get("stop_reason") == "max_tokens"
                for block in _objects(blocks):
                    self._add(block)

    def _add(self, block: dict[str, Any]) -> None:
        self.generated_characters += _characters(block)
        self._text.append(str(block.get("text", "")))

    def _update_usage(self, usage: object) -> None:
        """A stream's counts are cumulative, and a later event may leave some out."""
        if not isinstance(usage, dict):
            return
        self._usage = usage = self._usage | {name: value for name, value in usage.items() if value}
        read, written = _count(usage, "cache_read_input_tokens"), _count(usage, "cache_creation_input_tokens")
        for_an_hour = min(_count(usage, "cache_creation", "ephemeral_1h_input_tokens"), written)
        total = _count(usage, "input_tokens") + read + written
        self.tokens = Tokens(total, _count(usage, "output_tokens"), read, written, for_an_hour)


def _openai_tokens(usage: object, input_name: str, output_name: str) -> Tokens:
    total_input = _count(usage, input_name)
    # Some providers count reasoning in the total, but not in the output.
    output = max(_count(usage, output_name), _count(usage, "total_tokens") - total_input)
    read = min(_count(usage, f"{input_name}_details", "cached_tokens"), total_input)
    written = min(_count(usage, f"{input_name}_details", "cache_write_tokens"), total_input - read)
    return Tokens(total_input, output, read, written)


def _count(value: object, *path: str) -> int:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, int) and 0 <= value < 2**32 else 0


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _characters(value: object) -> int:
    if isinstance(value, dict):
        return sum(_characters(each) for name, each in value.items() if name not in ("type", "role"))
    if isinstance(value, list):
        return sum(map(_characters, value))
    return len(value) if isinstance(value, str) else 0
