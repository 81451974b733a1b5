"""The `claim` example to each of its ends, on Redis, with kill -9 at every wait.

All the claims go through one server, in step, so that one kill meets each of them.
"""

import json

import pytest

from ..protocol.wire import output, refusal, text
from ..security.site import Site, inbox
from .acts import continued, kinds, posted
from .conftest import APP

FILES = {"files": ["photo.jpg"]}


@pytest.fixture
def site(request, tmp_path):
    """Its parameter is the length of a day, in seconds."""
    with Site("redis", tmp_path, APP, {"DAY": str(request.param)}) as site:
        yield site.start(lease_seconds=2)


class Claims:
    """Each claim's latest response, by its id."""

    def __init__(self, site, amounts):
        self.site, self.cleo, self.bank = (
            site,
            site.caller("acme", "cleo", "senior"),
            site.caller("acme"),
        )
        self.at = {
            id: self.cleo.create("claim", json.dumps({"id": id, "amount": amount}))
            for id, amount in amounts.items()
        }

    def kill(self):
        self.site.servers[0].restart()

    def go_on(self, *ids):
        for id in ids:
            self.at[id] = continued(self.cleo, self.at[id])
        return [text(self.at[id]) for id in ids]

    def post(self, name, data, *ids):
        for id in ids:
            posted(self.bank, id, data, name=name)
        return self.go_on(*ids)

    def vote(self, user, id, answer):
        senior = self.site.caller("acme", user, "senior")
        [asked] = [entry for entry in inbox(senior) if entry["request"]["claim"] == id]
        senior.create(None, [output(asked["id"], json.dumps(answer))])
        return self.go_on(id)[0]

    def paid(self, id):
        file = self.site.folder / f"{id}.effects"
        return file.read_text().split() if file.exists() else []


@pytest.mark.parametrize("site", [86400], indirect=True)
def test_claims_with_documents_are_paid_once_or_declined(site):
    claims = Claims(site, {"small": 900, "bounced": 900, "edited": 5000, "declined": 5000})
    assert kinds(claims.at["small"]) == [("event", "documents"), ("timer", "sleep")]
    claims.kill()
    claims.post("documents", FILES, *claims.at)
    assert kinds(claims.at["small"]) == [("event", "bank")]
    claims.kill()
    own = [output(claims.at["edited"]["pending"][0]["id"], '{"approved": true}')]
    assert refusal(claims.cleo.post(None, own)) == (403, "not_allowed")
    for id in ("edited", "declined"):
        claims.vote("ann", id, True)
    claims.kill()
    assert inbox(site.caller("acme", "ann", "senior")) == []
    assert claims.vote("bob", "declined", {"approved": False}) == "Claim declined is declined."
    claims.vote("bob", "edited", {"approved": True, "amount": 4000})
    assert claims.paid("edited") == []
    claims.kill()
    claims.vote("ann", "edited", {"approved": True})
    claims.kill()
    assert claims.post("bank", {"paid": True}, "small", "edited") == [
        "Paid 900 for claim small.",
        "Paid 4000 for claim edited.",
    ]
    assert "could not pay" in claims.post("bank", {"paid": False}, "bounced")[0]
    assert [claims.paid(id) for id in claims.at] == [["900"], ["900"], ["4000"], []]


@pytest.mark.parametrize("site", [0.5], indirect=True)
def test_claims_that_are_kept_waiting_are_chased_and_timed_out(site):
    def reach(kind, id):
        while kind not in kinds(claims.at[id]):
            claims.go_on(id)

    claims = Claims(site, {"closed": 900, "late": 900})
    claims.kill()  # in the sleep before the reminder
    for reminder in claims.go_on("closed", "late"):
        assert reminder.startswith("A reminder")
    claims.kill()  # in the one before the escalation
    for id in claims.at:
        reach(("request", "escalation"), id)
    claims.kill()
    assert claims.vote("ann", "closed", False) == "Claim closed is closed, as no documents came."
    claims.post("documents", FILES, "late")
    claims.kill()  # in the wait for the bank
    assert claims.go_on("late")[0].startswith("The bank has not confirmed the 900")
    assert (claims.paid("closed"), claims.paid("late")) == ([], ["900"])
    assert inbox(site.caller("acme", "ann", "senior")) == []
