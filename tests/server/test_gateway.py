import http.client

import httpx
import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from rejoinder.server.errors import ApiError
from rejoinder.server.http.gateway import error_response, wrap
from rejoinder.server.http.uploads import bounded, read_body
from rejoinder.server.settings import load_settings
from rejoinder.server.telemetry.logs import log_context
from rejoinder.server.turns.pacing.in_flight import BytesInFlight
from tests.server.sockets import listening

LIMIT = 100_000


async def echo(request):
    try:
        body = await read_body(
            bounded(request.scope, request.receive, LIMIT, BytesInFlight(1)), LIMIT
        )
    except ApiError as error:
        return error_response(error)
    seen = {"route": request.path_params["route"], "root": request.scope["root_path"]}
    seen |= {"client": request.client.host, "scheme": request.url.scheme, "size": len(body)}
    return JSONResponse(seen | dict(log_context.get()))


def edge(authenticated=False, **settings):
    app = Starlette(routes=[Route("/{route:path}", echo, methods=["GET", "POST"])])
    return wrap(app, load_settings(**settings), authenticated=authenticated)


async def send(app, path="/responses", *, at="127.0.0.1:8000", method="POST", **headers):
    """In process: `at` is only what the app is told that its socket's address is."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        return await client.request(method, f"http://{at}{path}", headers=headers)


async def status(app, *args, **options):
    return (await send(app, *args, **options)).status_code


@pytest.mark.parametrize("prefix", ["", "/agents"])
@pytest.mark.parametrize("path", ["/models", "/v1/models", "/v1/models/", "/v1//models"])
async def test_routes_see_one_spelling_of_a_path(prefix, path):
    seen = (await send(edge(root_path="/agents"), prefix + path)).json()
    assert (seen["root"], seen["route"]) == ("/agents", "models")
    outer = Starlette(routes=[Mount("/inner", edge())])
    seen = (await send(outer, "/inner" + path)).json()
    assert (seen["root"], seen["route"]) == ("/inner", "models")


async def test_only_whole_segments_are_prefixes():
    app = edge(root_path="/mod")
    for path, route in [("/models", "models"), ("/v1x", "v1x"), ("/mod", ""), ("/v1/", "")]:
        assert (await send(app, path)).json()["route"] == route


async def test_a_foreign_host_is_refused_without_authentication():
    for host in ("localhost:8000", "127.0.0.1", "[::1]:8000", "app.localhost"):
        assert await status(edge(), host=host) == 200
    for host in ("other.example", "localhost.example", "127.0.0.1.example:8000"):
        assert "REJOINDER_ALLOWED_HOSTS" in (await send(edge(), host=host)).text
        assert await status(edge(), host=host) == 403
        assert await status(edge(), "/v1/healthz", host=host) == 200
        assert await status(edge(True), host=host) == 200
        assert await status(edge(allow_unauthenticated=True), host=host) == 200
    listed = edge(allow_unauthenticated=True, allowed_hosts="a.example,*.b.example")
    assert await status(listed, host="A.example:443") == 200
    assert await status(listed, host="x.b.example") == 200
    assert await status(listed, host="xb.example") == 403


async def test_without_authentication_only_loopback_and_test_clients_are_served():
    assert await status(edge(), at="testserver") == 200
    assert await status(edge(), at="192.0.2.1", host="localhost") == 403
    assert await status(edge(allow_unauthenticated=True), at="192.0.2.1") == 200


async def test_a_foreign_page_is_refused_without_authentication():
    for origin in ("https://other.example", "http://127.0.0.1:9999", "null"):
        assert await status(edge(), origin=origin) == 403
        assert await status(edge(allow_unauthenticated=True), origin=origin) == 403
    assert await status(edge(), origin="http://127.0.0.1:8000") == 200
    assert await status(edge(), origin="http://localhost:81", sec_fetch_site="same-origin") == 200


async def test_cors_is_off_until_configured():
    page = "https://app.example"
    assert "access-control-allow-origin" not in (await send(edge(True), origin=page)).headers
    app = edge(cors_origins=page)
    preflight = await send(
        app,
        method="OPTIONS",
        origin=page,
        access_control_request_method="POST",
        access_control_request_headers="authorization,x-stainless-os",
    )
    for reply in (preflight, await send(app, origin=page)):
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, page)
    assert await status(app, origin="https://other.example") == 403


async def test_forwarded_headers_count_only_from_a_trusted_proxy():
    forwarded = {"x_forwarded_for": "192.0.2.9, 192.0.2.1", "x_forwarded_proto": "https"}
    for trusted, expected in [
        (None, ("127.0.0.1", "http")),
        ("10.0.0.0/8", ("127.0.0.1", "http")),
        ("127.0.0.0/8", ("192.0.2.1", "https")),
    ]:
        seen = (await send(edge(trusted_proxies=trusted), **forwarded)).json()
        assert (seen["client"], seen["scheme"]) == expected


async def test_a_request_id_is_passed_on_or_minted():
    reply = await send(edge(), x_request_id="abc-123")
    assert reply.headers["x-request-id"] == reply.json()["request_id"] == "abc-123"
    for unfit in ("", "a b", 'a"b', "a" * 200):
        assert (await send(edge(), x_request_id=unfit)).headers["x-request-id"].startswith("req_")
    assert log_context.get() == {}


async def test_a_compressed_body_is_refused():
    assert await status(edge(), content_encoding="gzip") == 415


@pytest.fixture(scope="module")
def connect():
    with listening(edge()) as url:
        yield lambda: http.client.HTTPConnection(url.removeprefix("http://"), timeout=20)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("size", [0, LIMIT, LIMIT + 1, 200 * LIMIT])
def test_a_client_that_writes_everything_first_sees_the_limit(connect, size, chunked):
    connection, body = connect(), b"x" * size
    connection.request("POST", "/", iter([body]) if chunked else body, {"connection": "close"})
    with connection.getresponse() as reply:
        expected = (200, f'"size":{size}') if size <= LIMIT else (413, "REJOINDER_MAX_BODY_BYTES")
        assert reply.status == expected[0]
        assert expected[1] in reply.read().decode()


def test_a_body_declared_too_large_is_refused_before_it_is_sent(connect):
    connection = connect()
    connection.request("POST", "/", headers={"content-length": str(10**12)})
    with connection.getresponse() as reply:
        assert (reply.status, b"request_too_large" in reply.read()) == (413, True)
