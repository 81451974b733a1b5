"""How the console's files are served. tests/browser/ drives the console itself."""

import re
from importlib.resources import files

import pytest
from starlette.testclient import TestClient

from rejoinder import Context, workflow
from rejoinder.server import create_app

STATIC, VENDOR = (
    sorted(file.name for file in (files("rejoinder.server.console") / folder).iterdir())
    for folder in ("static", "vendor")
)
LIBRARIES = [name for name in VENDOR if name.endswith(".js")]
ASSETS = [f"/console/{name}" for name in [*STATIC, *LIBRARIES] if name != "index.html"]


@workflow
async def echo(ctx: Context, text: str) -> str:
    return text


@pytest.fixture
def client(sqlite_url):
    def connect(**settings):
        app = create_app([echo], store=sqlite_url, **settings)
        return TestClient(app, base_url="http://localhost", follow_redirects=False)

    return connect


def test_the_files_need_no_key_though_the_api_does(client):
    with client(api_keys=["shop:key"]) as http:
        assert {http.get(path).status_code for path in ["/", *ASSETS]} == {200}
        assert http.get("/v1/models").status_code == 401


def test_every_file_has_its_type_and_a_policy_that_allows_only_its_own_origin(client):
    http = client()
    types = {"/": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
    for path in ["/", *ASSETS]:
        headers = http.get(path).headers
        assert headers["content-type"].startswith(types[path.rpartition(".")[2]])
        assert headers["x-content-type-options"] == "nosniff"
        policy = dict(rule.split(" ", 1) for rule in headers["content-security-policy"].split("; "))
        assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
        assert policy.pop("require-trusted-types-for") == "'script'"
        assert policy.pop("trusted-types") == "dompurify"
        assert policy.pop("img-src") == "'self' blob:"
        assert set(policy.values()) == {"'none'", "'self'"}


def test_the_page_and_its_modules_name_only_files_that_are_served_and_leave_none_unused(client):
    http = client()
    named = set(re.findall(r'(?:src|href)="([^"#]+)"', http.get("/").text))
    for path in ASSETS:
        modules = re.findall(r'^(?:import .*|} from )"(.*)";$', http.get(path).text, re.MULTILINE)
        named |= {module.replace("./", "console/") for module in modules}
    assert {f"/{name}" for name in named} == set(ASSETS)


def test_each_library_ships_with_its_licence():
    assert LIBRARIES
    assert {name.replace(".js", ".LICENSE") for name in LIBRARIES} <= set(VENDOR)


def test_an_unchanged_file_is_not_sent_again(client):
    http = client()
    first, other = (http.get(f"/console/{name}.js") for name in ("main", "api"))
    assert first.headers["cache-control"] == "no-cache"
    for reply, status in ((first, 304), (other, 200)):
        again = http.get("/console/main.js", headers={"if-none-match": reply.headers["etag"]})
        assert again.status_code == status


@pytest.mark.parametrize(
    ("settings", "asks"),
    [
        ({}, "false"),
        ({"api_keys": ["shop:key"]}, "true"),
        ({"api_keys": ["shop:key"], "authenticate": lambda request: None}, "false"),
        ({"gateway_secret": "s" * 40}, "false"),
    ],
)
def test_the_page_asks_for_a_key_at_once_only_if_nothing_else_would_do(client, settings, asks):
    assert f'data-needs-key="{asks}"' in client(**settings).get("/").text


@pytest.mark.parametrize(("path", "slashed"), [("/a/b", "./b/"), ("/a/b/v1?x=/", "./v1/")])
def test_the_page_is_given_its_slash_by_a_relative_redirect(client, path, slashed):
    http = client(root_path="/a/b")
    reply = http.get(path)
    assert (reply.status_code, reply.headers["location"]) == (307, slashed)
    assert http.get(path, follow_redirects=True).status_code == 200


def test_a_setting_switches_it_off(client, monkeypatch):
    monkeypatch.setenv("REJOINDER_CONSOLE", "false")
    with client() as http:
        assert {http.get(path).status_code for path in ["/", *ASSETS]} == {404}
        assert http.get("/v1/models").status_code == 200


@pytest.mark.parametrize(
    "name", ["", "nothing.js", "index.html", "__init__.py", "..%2F__init__.py", "main.js/x", "%00"]
)
def test_an_unknown_path_is_the_apis_own_404(client, name):
    reply = client().get(f"/console/{name}")
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "not_found")


def test_the_page_is_only_read(client):
    assert client().post("/").json()["error"]["code"] == "method_not_allowed"
