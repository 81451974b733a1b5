import hashlib
import threading

import pytest
from starlette.requests import Request

from rejoinder.engine import Caller
from rejoinder.server.errors import ApiError
from rejoinder.server.http.auth import Auth, check_listen_address
from rejoinder.server.settings import SettingsError, load_settings

DIGEST = hashlib.sha256(b"k1").hexdigest()
GATEWAY = "x-rejoinder-gateway-secret: s3cret"


def auth(authenticate=None, **settings):
    return Auth(load_settings(**settings), authenticate)


async def caller(auth, *lines):
    headers = [tuple(line.encode().split(b": ")) for line in lines]
    return await auth.caller(Request({"type": "http", "headers": headers}))


async def refused(auth, *lines):
    with pytest.raises(ApiError) as caught:
        await caller(auth, *lines)
    return (caught.value.status, caught.value.code) == (401, "invalid_api_key")


async def test_without_authentication_there_is_one_caller_whatever_the_headers_say():
    assert not auth().enabled
    assert await caller(auth(), "x-rejoinder-tenant: acme", "authorization: Bearer k") == Caller()


async def test_a_key_gives_its_tenant_user_and_roles():
    keys = auth(api_keys="acme:k1, acme/u2:k:2/=,\nacme/u3/manager+finance:k3")
    assert await caller(keys, "authorization: Bearer k1") == Caller("acme")
    assert await caller(keys, "authorization: bearer  k:2/=") == Caller("acme", "u2")
    expected = Caller("acme", "u3", ["finance", "manager"])
    assert await caller(keys, "authorization: Bearer k3") == expected
    assert await refused(keys)
    for header in ("Bearer ", "Bearer k", "Bearer k11", "Bearer ключ", "Basic k1", "k1"):
        assert await refused(keys, f"authorization: {header}")


@pytest.mark.parametrize(
    "entries",
    [
        "hunter2",
        ":hunter2",
        "acme:",
        "a//manager:hunter2",
        "a/b/c/d:hunter2",
        '"acme:hunter2"',
        "a:hunter2 b:other",
        "a:hunter2,b:hunter2",
    ],
)
def test_a_malformed_key_stops_the_start_without_being_shown(entries):
    with pytest.raises(SettingsError, match=r"Entry \d of REJOINDER_API_KEYS") as caught:
        auth(api_keys=entries)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_holds_hashes_which_are_not_themselves_keys(tmp_path, encoding):
    path = tmp_path / "keys"
    path.write_bytes(f"# Keys\r\n\r\nacme/u1:{DIGEST.upper()}  - # new\r\n".encode(encoding))
    keys = auth(api_keys_file=path)
    assert await caller(keys, "authorization: Bearer k1") == Caller("acme", "u1")
    assert await refused(keys, f"authorization: Bearer {DIGEST}")


@pytest.mark.parametrize(
    ("text", "said"), [(None, "cannot be read"), ("# none", "no entries"), ("\na:k1", "Line 2")]
)
def test_a_bad_keys_file_stops_the_start(tmp_path, text, said):
    if text is not None:
        (tmp_path / "keys").write_text(text)
    with pytest.raises(SettingsError, match=said):
        auth(api_keys_file=tmp_path / "keys")


async def test_identity_headers_count_only_with_the_gateways_secret():
    both = auth(gateway_secret="s3cret", api_keys="other:k1")
    identity = ("x-rejoinder-tenant: acme", "x-rejoinder-user: ü1", "x-rejoinder-roles: a, b")
    assert await caller(both, GATEWAY, *identity) == Caller("acme", "ü1", {"a", "b"})
    assert await caller(both, "authorization: Bearer k1", *identity) == Caller("other")
    assert await refused(both, *identity)
    assert await refused(both, GATEWAY + "x", *identity)
    assert await refused(both, GATEWAY)
    assert await refused(both, GATEWAY, "x-rejoinder-roles: manager", *identity)


async def test_the_operators_function_may_be_async_or_block():
    def blocking(request):
        assert threading.current_thread() is not threading.main_thread()
        return Caller("acme", roles="manager") if "x-token" in request.headers else None

    async def waiting(request):
        return Caller("acme", roles=["manager"]) if "x-token" in request.headers else None

    for function in (blocking, waiting, lambda request: waiting(request)):
        assert (await caller(auth(function), "x-token: t")).roles == {"manager"}
        assert await refused(auth(function))
    with pytest.raises(TypeError, match="must return a Caller or None"):
        await caller(auth(lambda request: True))


def test_tenants_can_be_held_to_some_agents():
    listed = auth(tenant_agents="acme:refund,idle:")
    assert listed.may_use(Caller("acme"), "refund")
    assert not listed.may_use(Caller("acme"), "payroll")
    assert not listed.may_use(Caller("idle"), "refund")
    assert listed.may_use(Caller("other"), "payroll")
    closed = auth(tenant_agents="*:faq,staff:*")
    assert not closed.may_use(Caller("other"), "payroll")
    assert closed.may_use(Caller("staff"), "payroll")


def test_listening_beyond_loopback_needs_authentication_or_the_flag():
    for host in ("127.0.0.1", "localhost", "::1"):
        check_listen_address(load_settings(host=host), False)
    for host in ("0.0.0.0", "::", "localhost.example"):
        check_listen_address(load_settings(host=host), True)
        check_listen_address(load_settings(host=host, allow_unauthenticated=True), False)
        with pytest.raises(SettingsError, match="--allow-unauthenticated"):
            check_listen_address(load_settings(host=host), False)


@pytest.mark.parametrize(
    ("settings", "sees"),
    [
        ({"api_keys": "shop:a,shop/ann:b"}, True),
        ({"api_keys": "shop:a,mall:b"}, False),
        ({"api_keys": "shop:a", "gateway_secret": "s"}, False),
        ({"api_keys": "shop:a,mall:b", "metrics_tenant": "shop"}, True),
        ({"api_keys": "shop:a,mall:b", "metrics_tenant": "mall"}, False),
    ],
)
def test_where_there_can_be_several_tenants_only_the_named_one_sees_metrics(settings, sees):
    assert Auth(load_settings(**settings)).sees_metrics(Caller("shop")) is sees
