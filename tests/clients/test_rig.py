"""The safeguards that the other tests rest on can fail."""

import socket

import httpx
import pytest

from tests.support.model_server import ModelServer
from tests.support.processes import free_port

from .programs import run
from .proxy import CheckingProxy


@pytest.mark.parametrize(
    ("runtime", "source"),
    [
        ("python", "import httpx2; httpx2.get('{}')"),
        ("python", "import asyncio, httpx2; asyncio.run(httpx2.AsyncClient().get('{}'))"),
        ("npm-latest", "await fetch('{}').catch(() => 0)"),
    ],
)
def test_a_client_that_turns_to_another_port_is_ended(runtime, source):
    with socket.create_server(("127.0.0.1", 0)) as other:
        url = f"http://127.0.0.1:{other.getsockname()[1]}"
        status, _, complaints = run(runtime, source.format(url), free_port())
        assert (status, complaints[:7]) == (1, "Fenced:")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_stream_that_breaks_the_protocol_fails_the_test():
    with ModelServer(["Hello."]) as loose, CheckingProxy(loose.url.removesuffix("/v1")) as proxy:
        httpx.post(f"{proxy.url}/responses", json={}, trust_env=False)
        with pytest.raises(pytest.fail.Exception, match="broke the protocol"):
            proxy.settle()
