"""A turn that a tenant's own key begins in a user's conversation is that user's."""

from .scene import APP, create, send


def test_a_user_cannot_approve_what_was_asked_in_their_own_conversation(serve, job):
    keys = "shop:shop,shop/ann/manager:ann,shop/max/manager:max"
    server = serve(APP, env={"REJOINDER_API_KEYS": keys})
    shop, ann, max = ({"authorization": f"Bearer {key}"} for key in ("shop", "ann", "max"))
    hers = create(server, job.body("say Hello."), headers=ann)
    body = job.body("ask_role manager", "effect pay", previous_response_id=hers["id"])
    create(server, body, headers=shop)

    [request] = send(server, "GET", "/requests", headers=max).json()["data"]
    yes = {"input": [{"type": "function_call_output", "call_id": request["id"], "output": "yes"}]}
    assert send(server, "POST", "/responses", yes, headers=ann).status_code == 403
    assert job.names() == []
    create(server, yes, headers=max)
    assert job.names() == ["pay"]
