"""Both JetStream streams on a real three-server cluster, including the loss of a stream's leader."""

from contextlib import suppress

import msgspec
import pytest

from memind_orchestrator.broker import accounts, connection, streams
from memind_orchestrator.client import Client
from memind_orchestrator.settings import ProjectorSettings, Tokens
from memind_schemas import feeds
from memind_schemas.errors import SetupError
from memind_schemas.subjects import INGEST_STREAM, INGEST_SUBJECT, PROJECTION_STREAM
from ops.portal_events import sample
from tests.deployment.servers import TOKENS, Deployment, cli, free_ports
from tests.support import eventually, new_id, observing, take


def doctor(nats_url):
    return cli("doctor", nats_url=nats_url, internal_token=TOKENS["internal_token"]).stdout


async def start_cluster(deployment):
    ports = free_ports(6)
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports[3:])
    servers = {}
    for name, port, route in zip("abc", ports[:3], ports[3:], strict=True):
        cluster = f'cluster {{ name: memind, listen: "127.0.0.1:{route}", routes: [{routes}] }}\n'
        configuration = deployment.jetstream(name) + cluster + accounts.render(Tokens(**TOKENS))
        servers[name] = await deployment.nats(port, configuration)
    return servers, ",".join(f"nats://127.0.0.1:{port}" for port in ports[:3])


async def on_jetstream(url, call):
    """Retry `call` until it returns a true value, since a cluster does not answer while it elects a leader."""

    async def attempt():
        nats = await connection.connect(url, "streams", TOKENS["internal_token"])
        try:
            with suppress(*connection.OUTAGES):
                return await call(nats)
        finally:
            await nats.close()

    return await eventually(attempt, 60)


async def leader_with_two_followers(url, name):
    async def leader(nats):
        cluster = (await nats.jetstream(timeout=1).stream_info(name)).cluster
        return [peer.current for peer in cluster.replicas or ()] == [True, True] and cluster.leader

    return await on_jetstream(url, leader)


async def test_streams_are_replicated_and_outlive_a_server(tmp_path):
    http, postgres = free_ports(2)
    async with Deployment(tmp_path) as deployment:
        servers, nats_url = await start_cluster(deployment)
        addresses = {"url": f"http://127.0.0.1:{http}", "nats_url": nats_url}
        database_url = f"postgresql://memind:secret@127.0.0.1:{postgres}/memind"
        settings = {**TOKENS, **addresses, "http_port": http, "database_url": database_url}
        await deployment.postgres(database_url)

        # One stream is there already, with a single copy, and the other is new.
        unset = ProjectorSettings(**settings)
        await on_jetstream(nats_url, lambda nats: streams.ensure_projection_stream(nats, unset))
        assert "has one copy, on a cluster" in doctor(nats_url)
        await deployment.services(**settings, stream_replicas=3)
        await leader_with_two_followers(nats_url, INGEST_STREAM)
        leader = await leader_with_two_followers(nats_url, PROJECTION_STREAM)
        kept = await on_jetstream(nats_url, lambda nats: streams.ensure_projection_stream(nats, unset))
        assert kept.config.num_replicas == 3

        async with Client(token=TOKENS["admin_token"], role="admin", **addresses) as client:
            before = await client.start_run(observing())
            async with client.subscribe(feeds.RUNS, from_current=True) as updates:
                assert (await take(updates, 1))[0].key == before.run_id
                await servers[leader].stop()
                after = await client.start_run(observing())
                assert (await take(updates, 1))[0].key == after.run_id

            event = msgspec.json.encode(sample(new_id()))
            await on_jetstream(nats_url, lambda nats: nats.jetstream().publish(INGEST_SUBJECT, event))

            async def counted():
                return (await client.shadow_metrics()).total == 1

            await eventually(counted, 60)
        await eventually(lambda: f"its copy on {leader} is offline or behind" in doctor(nats_url), 60)


async def test_a_single_server_refuses_more_than_one_replica(tmp_path):
    (port,) = free_ports(1)
    settings = {**TOKENS, "nats_url": f"nats://127.0.0.1:{port}", "database_url": "postgresql://"}
    async with Deployment(tmp_path) as deployment:
        await deployment.nats(port, deployment.jetstream("alone") + accounts.render(Tokens(**TOKENS)))
        nats = await connection.connect(settings["nats_url"], "streams", TOKENS["internal_token"])
        deployment.push_async_callback(nats.close)
        for _ in ("a new stream", "one that exists"):
            with pytest.raises(SetupError, match="needs a cluster"):
                await streams.ensure_projection_stream(nats, ProjectorSettings(**settings, stream_replicas=3))
            assert (
                await streams.ensure_projection_stream(nats, ProjectorSettings(**settings))
            ).config.num_replicas == 1
