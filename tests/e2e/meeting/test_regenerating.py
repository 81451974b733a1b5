"""A client that regenerates a reply goes on from the one that it kept."""

import pytest

from ..protocol.wire import answers, text
from .chat import Chat


@pytest.mark.parametrize("way", ["resent text", "resent items", "previous_response_id"])
@pytest.mark.parametrize("kept", range(4))
def test_the_kept_reply_is_continued(ann, ann_elsewhere, job, way, kept):
    chat, offers = Chat(ann, way), []
    chat.say(f"payout {job.name} me")  # Its question gives a text history the ref that it needs.
    chat.say("yes" if way == "resent text" else answers(chat.last, "yes"))
    chat.say("DE89")
    for _ in range(2):
        replies = [chat.attempt("offer") for _ in range(4)]
        offers.append(text(chat.keep("offer", replies[kept])))
    for api in (ann_elsewhere, ann):
        assert text(api.create(**chat.request("buy"))).split() == offers
