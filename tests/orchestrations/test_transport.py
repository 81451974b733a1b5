"""The connection to a model: its pool, proxies, certificates, and a client of one's own."""

import asyncio
import base64
import resource
import ssl
import subprocess
import sys

import httpx2
import pytest

from rejoinder.orchestrations import ModelError, OpenAIChat
from tests.support.model_server import ModelServer, Say
from tests.support.processes import clean_environment, free_port, require_program

from .helpers import HELLO, ask


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


async def said(url, **options):
    return (await OpenAIChat("m", base_url=url, **options).reply(HELLO, print)).message.text


async def test_more_streams_are_open_at_once_than_the_sdks_own_pool_allows():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    everyone = asyncio.Barrier(1050)
    event = b'data: {"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}]}\n\n'

    async def handle(reader, writer):
        await reader.readuntil(b"Hello")
        await everyone.wait()
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(event), event))
        writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", backlog=2048) as server:
        model = OpenAIChat("m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        replies = await asyncio.gather(*(model.reply(HELLO, len) for _ in range(everyone.parties)))
    assert {reply.message.text for reply in replies} == {"Hi"}


async def test_later_requests_use_the_same_connection_and_headers():
    with ModelServer(lambda _: "Hi.") as server:
        model = OpenAIChat("m", base_url=server.url)
        for _ in range(3):
            await model.reply(HELLO, print)
    assert server.calls == server.calls[:1] * 3


async def test_a_key_that_changes_is_read_for_each_request_and_the_sdk_retries():
    keys = iter("123")

    async def next_key():
        return next(keys)

    with ModelServer(["One.", Say(status=503, headers={"retry-after": "0.01"}), "Two."]) as server:
        model = OpenAIChat("m", base_url=server.url, api_key=next_key)
        assert [(await model.reply(HELLO, len)).message.text for _ in "12"] == ["One.", "Two."]
    assert [call.headers["authorization"][-1] for call in server.calls] == ["1", "2", "3"]


@pytest.mark.parametrize(
    "setback",
    [
        Say(status=429, headers={"retry-after-ms": "5"}),
        Say(status=503, headers={"retry-after": "Thu, 01 Jan 1970 00:00:00 GMT"}),
        Say(status=307, headers={"location": "/elsewhere/chat/completions"}),
    ],
)
async def test_a_later_request_is_retried_and_redirected_as_the_first_is(setback):
    with ModelServer(["One.", setback, "Two."]) as server:
        model = OpenAIChat("m", base_url=server.url)
        assert [(await model.reply(HELLO, len)).message.text for _ in "12"] == ["One.", "Two."]


async def test_a_proxy_comes_from_the_environment_and_no_proxy_is_obeyed(monkeypatch):
    with ModelServer(["By proxy."]) as proxy, ModelServer(["Direct."]) as server:
        address = proxy.url.removesuffix("/v1").replace("//", "//ann:s%40fe@")
        monkeypatch.setenv("HTTP_PROXY", address)
        assert await said(server.url) == "By proxy."
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert await said(server.url) == "Direct."
    (call,) = proxy.calls
    assert call.path == f"{server.url}/chat/completions"
    assert call.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'ann:s@fe').decode()}"


async def test_a_certificate_is_checked_against_those_that_the_environment_names(
    tmp_path, monkeypatch
):
    pem = tmp_path / "own.pem"
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 36500 -subj /CN=m"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run([require_program("openssl"), *command.split(), *names], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with ModelServer(["Safely."], tls=tls) as server:
        with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED"):
            await said(server.url, max_retries=0)
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert await said(server.url) == "Safely."


async def test_a_client_of_ones_own_and_the_sdks_options_are_used():
    async with httpx2.AsyncClient(headers={"x-own": "1"}) as client:
        options = {"default_headers": {"x-team": "2"}, "default_query": {"q": "3"}}
        reply, _, (call,) = await ask(OpenAIChat, ["Hi there."], http_client=client, **options)
    assert reply.message.text == "Hi there."
    assert (call.headers["x-own"], call.headers["x-team"], call.path[-4:]) == ("1", "2", "?q=3")


async def test_a_server_that_is_not_there_is_named_without_its_password():
    port = free_port()
    with pytest.raises(ModelError, match=f"Cannot connect to host 127.0.0.1:{port}") as raised:
        await said(f"http://ann:hunter2@127.0.0.1:{port}/v1", max_retries=0)
    assert "hunter2" not in str(raised.value)


def test_a_script_ends_with_no_warning_of_an_unclosed_connection():
    code = "import asyncio, rejoinder as r; asyncio.run(r.Agent('a', r.OpenAIChat('m')).run('Hi'))"
    with ModelServer(["Hi."]) as server:
        command, env = [sys.executable, "-X", "dev", "-c", code], clean_environment(server.env)
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert len(server.calls) == 1 and "nclosed" not in done.stderr
