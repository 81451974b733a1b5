"""Webhooks. The receiver checks the signature of each with the `openai` SDK."""

import json
import threading

import pytest

from rejoinder.examples.refund import refund
from rejoinder.server import create_app
from tests.support.processes import wait_until

from .acts import continued
from .receiver import SECRET


def arrivals(receiver, tenant, count):
    wait_until(lambda: len(receiver.got[tenant]) >= count, f"{count} webhooks", seconds=20)
    return receiver.events(tenant)


def test_unattended_responses_and_addressed_requests_are_announced(receiver, tenant, ann, job):
    ann.create("nap", f"{job.name} 0")
    asking = ann.create("worded", "private words")
    woken = continued(ann, ann.create("nap", f"{job.name} 0.1"))
    with job.broken():
        failed = ann.ended(ann.create("nap", f"{job.name} 0", background=True))
    assert {(event.type, event.data.id) for event in arrivals(receiver, tenant, 3)} == {
        ("request.created", asking["pending"][0]["id"]),
        ("response.completed", woken["id"]),
        ("response.failed", failed["id"]),
    }
    for *_, body in receiver.got[tenant]:
        assert json.loads(body)["data"].keys() <= {"id", "response_id", "tenant", "agent"}


def test_a_refused_webhook_is_sent_again_later_and_follows_no_redirect(receiver, tenant, ann, job):
    statuses = iter([500, 307])
    receiver.replies[tenant] = lambda _: next(statuses, 204)
    ann.create("nap", f"{job.name} 0", background=True)
    assert len({event.id for event in arrivals(receiver, tenant, 3)}) == 1
    (first, *_), (second, *_), (third, path, *_) = receiver.got[tenant]
    assert (second - first >= 0.9, third - second >= 1.9, path) == (True, True, "/hooks")


def test_a_slow_receiver_delays_no_turn_and_no_other_webhook(receiver, tenant, ann, job):
    release = threading.Event()
    receiver.replies[tenant] = lambda _: release.wait(30) and 200
    try:
        for _ in range(5):
            ann.ended(ann.create("nap", f"{job.name} 0", background=True))
        assert len({event.id for event in arrivals(receiver, tenant, 5)}) == 5
    finally:
        release.set()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"webhook_url": "http://127.0.0.1:9"}, "webhook_secret .* is needed"),
        ({"webhook_secret": SECRET}, "webhook_url .* is needed"),
        ({"webhook_url": "example.com/hooks", "webhook_secret": SECRET}, "webhook_url .*not a URL"),
        *(
            (
                {"webhook_url": "http://127.0.0.1:9", "webhook_secret": bad},
                "webhook_secret .*whsec_",
            )
            for bad in ("hunter2", "whsec_", "whsec_hunter2!", "whsec_aHVudGVy", SECRET[6:])
        ),
    ],
)
def test_unusable_settings_stop_the_start_by_name(settings, named):
    with pytest.raises(ValueError, match=named) as refused:
        create_app([refund], **settings)
    assert "hunter2" not in str(refused.value)
