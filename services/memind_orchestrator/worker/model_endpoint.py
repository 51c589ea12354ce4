"""Where a model is served, in which wire format, and with which key."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

WireFormat = Literal["openai", "anthropic"]


class Provider(NamedTuple):
    wire_format: WireFormat
    base_url: str | None
    """None for a server that the operator runs."""


PROVIDERS = {
    "anthropic": Provider("anthropic", "https://api.anthropic.com"),
    "cerebras": Provider("openai", "https://api.cerebras.ai/v1"),
    "deepseek": Provider("openai", "https://api.deepseek.com/beta"),
    "groq": Provider("openai", "https://api.groq.com/openai/v1"),
    "hosted_vllm": Provider("openai", None),
    "litellm_proxy": Provider("openai", None),
    "lm_studio": Provider("openai", None),
    "mistral": Provider("openai", "https://api.mistral.ai/v1"),
    "moonshot": Provider("openai", "https://api.moonshot.ai/v1"),
    "openai": Provider("openai", "https://api.openai.com/v1"),
    "openrouter": Provider("openai", "https://openrouter.ai/api/v1"),
    "together_ai": Provider("openai", "https://api.together.xyz/v1"),
    "xai": Provider("openai", "https://api.x.ai/v1"),
}
"""The providers that the gateway can relay to, by LiteLLM's names for them."""


@dataclass(frozen=True, slots=True)
class ModelEndpoint:
    provider: str
    name: str
    """The model's name at that provider."""
    base_url: str
    """As the wire format's own SDK takes it: with `/v1` for OpenAI's, and without for Anthropic's."""
    key: str = field(repr=False)

    @property
    def wire_format(self) -> WireFormat | None:
        return PROVIDERS[self.provider].wire_format if self.provider in PROVIDERS else None

    @property
    def origin(self) -> str:
        return self.base_url.removesuffix("/v1")

    def variables(self) -> dict[str, str]:
        """The environment variables that the wire format's SDKs read."""
        prefix = (self.wire_format or self.provider).upper()
        variables = {f"{prefix}_BASE_URL": self.base_url, f"{prefix}_API_KEY": self.key}
        return {"MEMIND_MODEL": self.name} | {name: value for name, value in variables.items() if value}
