"""The gateway's own behaviour, in front of upstreams that do exactly what each test needs."""

import asyncio
from contextlib import AsyncExitStack

import httpx
import pytest

from tests.support.nginx import Nginx
from tests.support.processes import free_port

pytestmark = pytest.mark.slow

MIB = 1024 * 1024


def answering(status, body=b"{}", seen=None):
    async def upstream(head, content, writer):
        if seen is not None:
            seen.append((head, len(content)))
        writer.write(b"HTTP/1.0 %d -\r\nContent-Type: application/json\r\n\r\n%s" % (status, body))

    return upstream


@pytest.fixture
async def gateway(tmp_path):
    """A client of nginx, in front of these upstreams. None stands for one that is down."""
    async with AsyncExitStack() as stack:

        async def listen(upstream):
            async def handle(reader, writer):
                lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().splitlines()
                head = dict(line.split(": ", 1) for line in lines if ": " in line)
                content = await reader.readexactly(int(head.get("content-length", 0)))
                await upstream(head, content, writer)
                writer.close()

            port = free_port()
            if upstream:
                stack.callback((await asyncio.start_server(handle, "127.0.0.1", port)).close)
            return port

        async def start(*upstreams):
            nginx = stack.enter_context(Nginx(tmp_path, [await listen(u) for u in upstreams]))
            client = httpx.AsyncClient(base_url=nginx.url, timeout=30, trust_env=False)
            return await stack.enter_async_context(client)

        yield start


async def test_an_event_arrives_before_the_next_is_made(gateway):
    received = asyncio.Event()

    async def upstream(head, content, writer):
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
        await received.wait()
        writer.write(b"data: 2\n\n")

    client = await gateway(upstream)
    async with client.stream("POST", "/responses", headers={"accept-encoding": "gzip"}) as reply:
        chunks = reply.aiter_raw()
        assert await anext(chunks) == b"data: 1\n\n"
        received.set()
        assert await anext(chunks) == b"data: 2\n\n"


async def test_json_is_compressed(gateway):
    client = await gateway(answering(200, b'"%s"' % (b"x" * 5000)))
    reply = await client.get("/models", headers={"accept-encoding": "gzip"})
    assert (reply.headers["content-encoding"], reply.json()) == ("gzip", "x" * 5000)


async def test_a_body_may_have_32_mib(gateway):
    seen = []
    client = await gateway(answering(200, seen=seen))
    assert (await client.post("/responses", content=bytes(32 * MIB))).status_code == 200
    assert (await client.post("/responses", content=bytes(32 * MIB + 1))).status_code == 413
    assert [length for _, length in seen] == [32 * MIB]


@pytest.mark.parametrize("unwell", [None, answering(503)], ids=["down", "draining"])
async def test_a_post_goes_to_the_replica_that_can_take_it(gateway, unwell):
    seen = []
    client = await gateway(unwell, answering(200, seen=seen))
    for _ in range(6):
        assert (await client.post("/responses", content=b"1234")).status_code == 200
    assert [length for _, length in seen] == [4] * 6


async def test_when_all_replicas_refuse_the_client_gets_their_error(gateway):
    client = await gateway(*[answering(503, b'{"error": "unavailable"}')] * 2)
    for _ in range(4):
        reply = await client.post("/responses")
        assert (reply.status_code, reply.json()) == (503, {"error": "unavailable"})


async def test_a_post_that_a_dying_replica_received_is_not_sent_to_another(gateway):
    seen = []

    async def dying(head, content, writer):
        seen.append(content)

    client = await gateway(dying, dying)
    assert (await client.post("/responses", content=b"once")).status_code == 502
    assert seen == [b"once"]


async def test_a_request_id_is_passed_on_and_a_claimed_address_is_not(gateway):
    seen = []
    client = await gateway(answering(200, seen=seen))
    await client.get("/", headers={"x-request-id": "mine", "x-forwarded-for": "192.0.2.1"})
    await client.get("/")
    (given, _), (made, _) = seen
    assert (given["x-request-id"], given["x-forwarded-for"]) == ("mine", "127.0.0.1")
    assert len(made["x-request-id"]) == 32
