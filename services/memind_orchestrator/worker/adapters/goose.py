"""Goose's environment variables, unsafe files and failure notices, whether it runs in the sandbox or on a server."""

from memind_orchestrator.worker.assignment import MODEL_FAILED, MODEL_UNAUTHORIZED, Result
from memind_orchestrator.worker.model_endpoint import ModelEndpoint

ENV = {
    "GOOSE_DISABLE_KEYRING": "1",
    "GOOSE_DISABLE_SESSION_NAMING": "true",  # it would cost a model call
    "GOOSE_TELEMETRY_OFF": "1",
}
PLUGINS = ".agents/plugins"
"""Goose runs a plug-in's hooks and MCP servers by itself."""
# `.config/goose` turns plug-ins on and off. A recipe names commands, which run when the model picks it.
WORKSPACE_CONFIG = (PLUGINS, ".config/goose", ".agents/recipes", ".goose/recipes")

# When Goose gives up, it sends a notice as one chunk of ordinary text, and then ends the turn as usual.
_NOTICE_ENDS = {
    "I can do without user input. Would you like me to continue?": Result("failed", "agent_unfinished"),
    "Please resend your message to continue.": MODEL_FAILED,  # after empty replies
    "Please resend your message to try again.": MODEL_FAILED,
    "Please retry if you think this is a transient or recoverable error.": MODEL_FAILED,
}
_MODEL_ERROR_STARTS = ("Ran into this error", "Network error:")


def model_env(model: ModelEndpoint) -> dict[str, str]:
    """The variables that Goose needs beside the usual ones."""
    env = {"GOOSE_PROVIDER": model.wire_format or model.provider, "GOOSE_MODEL": model.name}
    if model.wire_format == "anthropic" and model.origin:
        env["ANTHROPIC_HOST"] = model.origin
    return env


def gave_up(last_chunk: str) -> Result | None:
    """Return the job's failure if the turn ended with one of Goose's notices that it gave up."""
    return next((result for end, result in _NOTICE_ENDS.items() if last_chunk.endswith(end)), None)


def model_error(last_chunk: str) -> Result | None:
    """Detect a model failure from a Goose server's text, since the gateway does not see its calls."""
    if not last_chunk.startswith(_MODEL_ERROR_STARTS):
        return None
    return MODEL_UNAUTHORIZED if "Authentication" in last_chunk else MODEL_FAILED
