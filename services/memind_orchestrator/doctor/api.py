"""Checks through the api: each service's probe, the api's clock, and whether it accepts each token."""

from collections.abc import AsyncIterator
from datetime import timedelta
from email.utils import parsedate_to_datetime

import aiohttp
import msgspec

from memind_orchestrator.doctor.findings import TIMEOUT_SECONDS, Finding, check_clock
from memind_orchestrator.runtime import process
from memind_orchestrator.settings import HeldToken
from memind_schemas.errors import SETTING_PREFIX
from memind_schemas.health import Health, Probe
from memind_schemas.reads import GET_FLEET
from memind_schemas.roles import ROLES

_REMEDIES = {
    "broker": f"start NATS, or correct the api's {SETTING_PREFIX}NATS_URL",
    "database": f"start PostgreSQL, or correct the api's {SETTING_PREFIX}DATABASE_URL",
    "ingest": "the engine runs ingest: read its log, and check that JetStream is on and has free space",
    "publisher": "this feed's projector publishes it: read its log, and check that JetStream has free space",
}


async def check_api(url: str, tokens: list[HeldToken]) -> AsyncIterator[Finding]:
    remedy = f"start `memind-orchestrator api`, or correct {SETTING_PREFIX}URL"
    try:
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS)) as http:
            asked = process.now() - timedelta(seconds=1)  # the header has whole seconds
            async with http.get(f"{url}/readyz", allow_redirects=False) as response:
                health = msgspec.json.decode(await response.read(), type=Health)
            yield Finding("api", "ok", f"answers at {response.url.origin()}")
            if date := response.headers.get("Date"):
                yield check_clock("api:clock", parsedate_to_datetime(date), asked, process.now())
            for probe in health.probes:
                yield _check_probe(probe)
            for token in tokens:
                if token.owner in ROLES:
                    yield await _check_token(http, url, token)
    except (aiohttp.ClientError, TimeoutError) as error:
        yield Finding("api", "failed", str(error) or "no answer in time", remedy)
    except msgspec.DecodeError:
        yield Finding("api", "failed", "something else answers at that address", remedy)


def _check_probe(probe: Probe) -> Finding:
    if probe.ok:
        return Finding(f"probe:{probe.name}", "ok", probe.detail)
    start = f"start `memind-orchestrator {probe.name.replace(':', ' ')}`, or read its log"
    remedy = _REMEDIES.get(probe.name.partition(":")[0], start)
    return Finding(f"probe:{probe.name}", "failed", probe.detail, remedy)


async def _check_token(http: aiohttp.ClientSession, url: str, token: HeldToken) -> Finding:
    headers = {"Authorization": f"Bearer {token.value}"}
    async with http.get(url + GET_FLEET.path, headers=headers, allow_redirects=False) as response:
        if response.status == 401:
            remedy = f"give {token.setting} the value that the api has"
            return Finding(f"api:{token.name}", "failed", "the api does not know this token", remedy)
    return Finding(f"api:{token.name}", "ok", "the api knows this token")
