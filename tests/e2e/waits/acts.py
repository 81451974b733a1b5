"""Short words for these tests."""

from ..meeting.chat import continued

__all__ = ["continued", "kinds", "post", "posted"]


def post(api, key, data=None, *, name="paid", once=None):
    headers = {"idempotency-key": once} if once else {}
    return api.http.post("/events", json={"name": name, "key": key, "data": data}, headers=headers)


def posted(api, key, data=None, **more):
    reply = post(api, key, data, **more)
    assert reply.status_code == 200, reply.text
    return reply.json()


def kinds(response):
    return [(wait["type"], wait["kind"]) for wait in response["pending"]]
