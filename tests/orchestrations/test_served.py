"""What of an agent's inner work a client can get from the server."""

from pathlib import Path

from tests.support.strict import checked_http, parse_sse


def test_an_exceptions_text_reaches_the_log_but_neither_the_model_nor_the_client(serve):
    keys = {"REJOINDER_API_KEYS": "shop/ann:key"}
    server = serve(Path(__file__).with_name("leaky_app.py"), env=keys)
    with checked_http(server.url, "key") as http:
        for agent in ("tools", "noted", "predicate", "instructions", "model"):
            conversation = http.post("/conversations", json={}).json()["id"]
            request = {"model": agent, "input": "Go", "conversation": conversation, "stream": True}
            stream = http.post("/responses", json=request)
            response = parse_sse(stream.text)[-1]["response"]
            if agent in ("tools", "noted"):
                assert response["output"][-1]["content"][0]["text"].count("ConnectionError") == 2
            else:
                assert response["status"] == "failed"
            at = f"/responses/{response['id']}"
            paths = (at, f"{at}/input_items", f"{at}/trace", f"/conversations/{conversation}/items")
            for reply in (stream, *map(http.get, paths)):
                assert "hunter2" not in reply.text, reply.url
    assert "hunter2" in server.output()
