"""Moves large results between steps by reference: uploads a step's own, and downloads those that it reads."""

import asyncio
from functools import partial

from memind_domain.plan.execution import unresolved
from memind_domain.plan.execution.results import fits_in_log, shaped
from memind_domain.plan.references import as_text
from memind_orchestrator.client import Client
from memind_orchestrator.runtime.retry import retry_forever
from memind_schemas.codec import decoder, encode
from memind_schemas.errors import Refusal
from memind_schemas.execution import MAX_ARTIFACT_BYTES
from memind_schemas.plan.outputs import STORED_PREVIEW_CHARACTERS, Output, OutputShape, StoredOutput
from memind_schemas.plan.steps import NodeFailure, Step, StepPayload, StepSucceeded, Unresolved
from memind_schemas.plan.values import Json
from memind_schemas.workers import Lease


async def resolve(client: Client, lease: Lease, task: Unresolved) -> StepPayload | StepSucceeded:
    """Download the outputs that a node reads. Return the work to do, or the result if there is none to do."""
    contents = {}
    try:
        async with asyncio.timeout(unresolved.DOWNLOAD_TIMEOUT_MS / 1000):
            for artifact in unresolved.artifacts_of(task):
                fetch = partial(client.fetch_input, lease, artifact)
                contents[artifact.sha256] = await retry_forever("result_download", fetch)
    except (Refusal, TimeoutError) as error:
        cause = error.message if isinstance(error, Refusal) else "the api did not answer in time"
        raise NodeFailure("unavailable", f"a result that it reads could not be downloaded: {cause}") from None

    def parse_and_resolve() -> StepPayload | StepSucceeded:
        return unresolved.resolve(task, {key: decoder(Output).decode(each) for key, each in contents.items()})

    return await asyncio.to_thread(parse_and_resolve)


async def store_if_large(client: Client, lease: Lease, step: Step, result: StepSucceeded) -> StepSucceeded:
    if step.shape is None or fits_in_log(result.value, step.max_inline_bytes):
        return result
    content, count, preview = await asyncio.to_thread(_serialize, step.shape, result.value)
    upload = partial(client.upload_artifact, lease, "result", "application/json", content)
    return StepSucceeded(None, StoredOutput(await retry_forever("result_upload", upload), count, preview))


def _serialize(shape: OutputShape, value: Json) -> tuple[bytes, int, str]:
    output = shaped(shape, value)
    if len(content := encode(output)) > MAX_ARTIFACT_BYTES:
        message = f"its output comes to {len(content)} bytes as JSON; return at most {MAX_ARTIFACT_BYTES}"
        raise NodeFailure("too_large", message)
    return content, len(output.items), as_text(value)[:STORED_PREVIEW_CHARACTERS]
