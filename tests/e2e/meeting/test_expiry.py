"""An addressed request with no timeout times out before its conversation expires."""

from tests.support.processes import wait_until

from ..protocol.wire import at, output, refusal, text
from .chat import PLACES, Chat, continued, waiting

RETENTION = 4


def test_the_workflow_and_the_chat_learn_of_it(own_venue, tenant):
    venue = own_venue.start(retention_seconds=RETENTION)
    ann, manager = venue.caller(tenant, "ann"), venue.caller(tenant, "max", "manager")
    claims = [(Chat(ann, way), venue.job()) for way in PLACES]
    clerk, payment = Chat(ann, model="clerk"), venue.job()
    for chat, job in [*claims, (clerk, payment)]:
        chat.say(f"claim {job.name} manager")
    calls = waiting(manager)

    wait_until(lambda: all(job.effects for _, job in claims), "the timeouts", seconds=20)
    for chat, job in claims:
        continued(ann, chat.last)
        assert (text(chat.say("News?")), job.effects) == ("The claim is lapsed.Noted.", ["lapsed"])
    assert (continued(ann, clerk.last)["status"], payment.effects) == ("completed", [])
    assert waiting(manager) == []
    assert refusal(manager.post(None, [output(calls[0], "yes")])) == (409, "already_continued")

    last = claims[0][0].last
    wait_until(lambda: ann.http.get(at(last)).status_code == 404, "the conversation to expire")
