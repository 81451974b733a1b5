"""Three ways to say who is calling, and what guards a server that has none of them."""

import hashlib
import re
import time
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from tests.support.processes import ROOT

from ..protocol.wire import Api, answers, refusal, text, told, why
from .site import APP, SECRET, Site, inbox

KEYS = "shop:key-of-shop,shop/ann:key-of-ann,shop/max/manager+finance:key-of-max,mall:key-of-mall"
UNKNOWN = (401, "invalid_api_key")


def whoami(server, key=None, **headers):
    with Api(server, key) as api:
        api.http.headers.update({name.replace("_", "-"): text for name, text in headers.items()})
        reply = api.post("whoami", "Who am I?")
        return told(reply.json()) if reply.status_code == 200 else refusal(reply)


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    file = folder / "keys"
    file.write_text(f"depot/dan:{hashlib.sha256(b'key-of-dan').hexdigest()}  # a comment\n")
    with Site("sqlite", folder) as site:
        yield site.start(
            api_keys=KEYS, api_keys_file=file, metrics_tenant="shop", log_level="debug"
        )


def test_a_key_gives_a_tenant_a_user_and_roles(keyed):
    [server] = keyed.servers
    assert whoami(server, "key-of-shop") == ["shop", None, []]
    assert whoami(server, "key-of-max") == ["shop", "max", ["finance", "manager"]]
    assert whoami(server, "key-of-dan") == ["depot", "dan", []]
    for wrong in (None, "key-of-an", "shop:key-of-shop", hashlib.sha256(b"key-of-dan").hexdigest()):
        assert whoami(server, wrong) == UNKNOWN


def test_identity_headers_count_only_with_the_gateways_secret(keyed):
    [server] = keyed.servers
    claims = {"x_rejoinder_tenant": "mall", "x_rejoinder_user": "eve", "x_rejoinder_roles": "a, b"}
    assert whoami(server, x_rejoinder_gateway_secret=SECRET, **claims) == [
        "mall",
        "eve",
        ["a", "b"],
    ]
    assert whoami(server, **claims) == UNKNOWN
    assert whoami(server, "key-of-ann", **claims) == ["shop", "ann", []]
    assert whoami(server, "key-of-ann", x_rejoinder_gateway_secret="guess", **claims) == UNKNOWN
    assert whoami(server, x_rejoinder_gateway_secret=SECRET) == UNKNOWN


def test_nothing_in_a_body_names_the_caller(keyed):
    with Api(keyed.servers[0], "key-of-ann") as ann:
        claims = {"user": "max", "safety_identifier": "max", "metadata": {"tenant": "mall"}}
        assert told(ann.create("whoami", "Who am I?", **claims)) == ["shop", "ann", []]


def test_no_credential_is_stored_logged_or_quoted(keyed):
    with Api(keyed.servers[0], "key-of-ann") as ann:
        ann.create("question", "Hello.", stream=True, key="once")
        assert "key-of" not in ann.as_("key-of-nobody").post("echo", "Hello.").text
    keyed.caller("shop", "ann").create("question", "Hello.")
    kept = b"".join(keyed.stored()) + keyed.output().encode()
    assert b"Which date?" in kept and b"key-of" not in kept and SECRET.encode() not in kept


def test_metrics_can_be_kept_to_one_tenant(keyed):
    with Api(keyed.servers[0], "key-of-shop") as shop:
        assert shop.http.get("/metrics").status_code == 200
        assert refusal(shop.as_("key-of-mall").http.get("/metrics")) == (403, "not_allowed")


def test_the_documented_callable_checks_a_jwt(serve, tmp_path):
    page = (ROOT / "docs" / "security.md").read_text()
    [example] = [code for code in re.findall(r"```py\w*\n(.*?)```", page, re.S) if "jwt." in code]
    (module := tmp_path / "tokens.py").write_text(f"{example}\nfrom {APP.stem} import agents\n")
    ours, other = ed25519.Ed25519PrivateKey.generate(), ed25519.Ed25519PrivateKey.generate()
    public = ours.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    env = {"DESK": str(tmp_path), "PYTHONPATH": str(APP.parent), "JWT_PUBLIC_KEY": public.decode()}
    server = serve(module, env=env)

    def token(key=ours, algorithm="EdDSA", **changes):
        claims = {"iss": "https://login.example.com", "aud": "rejoinder", "exp": time.time() + 600}
        claims |= {"tenant": "shop", "sub": "ann", "roles": ["manager"]} | changes
        return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm)

    assert whoami(server, token()) == ["shop", "ann", ["manager"]]
    for wrong in (
        None,
        "not.a.token",
        token(other),
        token(None, "none"),
        token(exp=time.time() - 600),
        token(aud="another"),
        token(iss="https://other.example.com"),
        *(token(**{claim: None}) for claim in ("exp", "sub", "tenant")),
    ):
        assert whoami(server, wrong) == UNKNOWN


def test_a_callable_that_fails_or_reads_too_much_admits_nobody(serve, tmp_path):
    (module := tmp_path / "signed.py").write_text(
        f"from {APP.stem} import agents\n"
        "from rejoinder import Caller\n"
        "async def authenticate(request):\n"
        "    await request.body()\n"
        "    return Caller(request.headers['x-tenant'])\n"
    )
    env = {"DESK": str(tmp_path), "PYTHONPATH": str(APP.parent), "REJOINDER_MAX_BODY_BYTES": "999"}
    server = serve(module, env=env)
    assert whoami(server, x_tenant="shop") == ["shop", None, []]
    assert whoami(server) == (500, "server_error")
    with Api(server) as api:  # with no x-tenant, reading it all would end in the 500
        reply = api.http.post("/responses", content=iter([b" " * 1000] * 100))
        assert refusal(reply) == (413, "request_too_large")


def test_with_no_authentication_only_this_machine_and_its_own_pages_may_call(serve, tmp_path):
    server = serve(APP, env={"DESK": str(tmp_path)})
    anyone, refused = ["default", None, []], (403, "not_allowed")
    assert whoami(server) == whoami(server, "any-key") == anyone
    assert whoami(server, host="localhost") == whoami(server, origin=server.url) == anyone
    assert whoami(server, host="rebound.example") == refused
    for origin in ("https://page.example", "null", f"http://127.0.0.1:{server.port + 1}"):
        assert whoami(server, origin=origin, content_type="text/plain") == refused
    with Api(server) as api:
        assert "CORS_ORIGINS" in why(api.http.get("/requests", headers={"origin": "null"}))
        paused = api.create("verdict", "ask")
        assert len(inbox(api)) == 1
        assert text(api.go_on(paused, answers(paused, "fair"))) == "The verdict is fair."

    listening = Path("/proc/net/tcp").read_text()
    assert re.findall(rf"(\w+):{server.port:04X} 0+:0000 0A", listening) == ["0100007F"]


def test_another_address_needs_authentication_or_the_flag(serve, tmp_path):
    env = {"DESK": str(tmp_path)}
    with pytest.raises(RuntimeError) as refused:
        serve(APP, env=env, args=["--host", "0.0.0.0"])
    assert "--allow-unauthenticated" in refused.value.__notes__[0]

    server = serve(APP, env=env, args=["--allow-unauthenticated"])
    assert whoami(server, host="agents.example") == ["default", None, []]
    assert whoami(server, origin="https://page.example") == (403, "not_allowed")
