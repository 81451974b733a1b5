"""/openapi.json against what is really routed and sent."""

from jsonschema import Draft202012Validator

from rejoinder.server.wires import routes

from .wire import calls, user


def test_the_document_describes_exactly_the_route_table(api):
    paths = api.get("/openapi.json")["paths"]

    described = {(method.upper(), path) for path in paths for method in paths[path]}
    over_http = [route for route in routes(None, None) if hasattr(route, "methods")]
    routed = {(method, r.path) for r in over_http for method in r.methods - {"HEAD"}}
    assert described == routed


def test_every_reply_fits_its_schema(api, job):
    shop, seen = api.as_("shop"), set()
    document = shop.get("/openapi.json")
    known = {"model": "pair", "conversation_id": shop.sdk.conversations.create().id}
    paused = shop.create("pair", job.name, conversation=known["conversation_id"])
    known |= {"response_id": paused["id"], "item_id": paused["output"][0]["id"]}
    known["call_id"] = calls(paused)[0]
    body = {"model": "echo", "input": "Hi", "items": [user("Hi")], "metadata": {}}
    body |= {"messages": [user("Hi")], "threadId": "t", "runId": "r"}
    known |= {"agent": "echo", "file_id": "file_none"}
    operations = [(m, path) for path, methods in document["paths"].items() for m in methods]

    # Deletions come last, from the inside out.
    last = ("{call_id}", "{item_id}", "{response_id}", "{conversation_id}")
    operations.sort(key=lambda o: last.index(o[1].rpartition("/")[2]) if o[0] == "delete" else -1)
    for method, path in operations:
        sent = {"name": "paid"} if path == "/events" else body
        reply = shop.http.request(method, path.format(**known), json=sent)
        kind = "200" if reply.is_success else "default"
        content = document["paths"][path][method]["responses"][kind]["content"]
        if schema := content.get(reply.headers["content-type"], {}).get("schema"):
            Draft202012Validator(document | schema).validate(reply.json())
        seen.add((path, reply.status_code))

    refused = {"/metrics", "/responses/{response_id}/resume"}  # nothing here has failed
    refused.add("/responses/{response_id}/steer")  # or still runs
    refused.add("/files/{file_id}/content")  # or has a file
    assert {path for path, status in seen if status != 200} <= refused
