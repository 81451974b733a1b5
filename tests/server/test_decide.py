"""The rules of admission, as the table that they are. Nothing here touches a store."""

from dataclasses import replace

import pytest

from rejoinder import Agent, Caller, Message, tool
from rejoinder.server.ledger.format.ids import Id
from rejoinder.server.ledger.format.items import message_item, output_item
from rejoinder.server.ledger.format.pending import PendingRequest
from rejoinder.server.ledger.format.records import NO_DELETIONS, Deletions, Response, Successor
from rejoinder.server.ledger.reader import Link
from rejoinder.server.settings import load_settings
from rejoinder.server.turns.admit.decide import RULES, Facts, Join, Refuse, decide
from rejoinder.server.turns.admit.draft import Choice
from rejoinder.server.turns.admit.twins import Busy, Retry, Rival, Same
from rejoinder.server.turns.history.rounds import NewInput
from rejoinder.server.turns.place import Place
from rejoinder.server.turns.request import ByHistory, Cause, TurnRequest
from rejoinder.testing import ScriptedModel


@tool
def pay() -> None:
    """Pay."""


AGENT = Agent("clerk", ScriptedModel(lambda prompt: "Hello."), tools=[pay])
SETTINGS = load_settings(max_checkpoint_bytes=1000, max_turns=5)
ANN, MAX = Caller("shop", "ann"), Caller("shop", "max", {"manager"})


def asks(id, **fields):
    return PendingRequest(id, "question", "?", {}, {}, "clerk", 0, "ann", **fields)


MINE, MANAGERS = asks("mine", takes_text=True), asks("managers", to="manager")
TOOL = replace(asks("tool", repeatable=True), kind="client_tool")


def response(status="completed", **fields):
    return Response("shop", Id("c", "r"), "clerk", 1, 0, status, [], owner="ann", **fields)


def link(*waiting, status="completed", deletions=NO_DELETIONS, **fields):
    held = any(not request.repeatable for request in waiting)
    fields = {"waiting": list(waiting), "held": held} | fields
    return Link(response(status, **fields), None, deletions)


def facts(
    at=None,
    *,
    says="",
    answers=(),
    output="yes",
    caller=ANN,
    cause=Cause.CHAT,
    shown=(),
    request=None,
    **more,
):
    messages = [Message("user", says)] if says else []
    items = [output_item(id, output) for id in answers]
    items += [message_item("user", list(each.content)) for each in messages]
    new = NewInput(dict.fromkeys(answers, output), messages, [], items)
    place = Place(cause, new, at, seen=at and at.response, shown=shown)
    asked = TurnRequest(cause, caller, ByHistory(), **request or {})
    found = Facts(asked, place, Choice("clerk", AGENT), None, caller, lambda: [AGENT], SETTINGS)
    return replace(found, **more)


SPENT = replace(link(MINE), successor=Successor("s", "digest"))
RETRY = Retry(facts(link(status="failed")).place)
UNSTORED, HUGE = {"store": False}, link(MANAGERS, size=2000)
APPROVES = {"caller": MAX, "cause": Cause.APPROVER, "answers": ["managers"]}

TABLE = {
    "a first message": (facts(says="Hi"), "start"),
    "an answer": (facts(link(MINE), answers=["mine"]), "start"),
    "a client's own error": (
        facts(link(MINE), answers=["mine"], output="No tool request_info."),
        "invalid_answer",
    ),
    "the same from its own tool": (
        facts(link(TOOL), answers=["tool"], output="No tool request_info."),
        "start",
    ),
    "an approval": (facts(link(MANAGERS), **APPROVES), "start"),
    "empty input after a failure": (facts(link(status="failed")), "start"),
    "empty input beside a stalled turn": (facts(link(carries=True)), "start"),
    "empty input otherwise": (facts(link()), "invalid_request"),
    "a conversation that is being erased": (
        facts(link(deletions=Deletions(closing=True)), says="Hi"),
        "not_found",
    ),
    "no such agent": (facts(says="Hi", choice=Choice("x", None)), "model_not_found"),
    "another agent, between turns": (facts(link(), says="Hi", choice=Choice("x", AGENT)), "start"),
    "another agent, at a pause": (
        facts(link(MINE), says="Hi", choice=Choice("x", AGENT)),
        "invalid_request",
    ),
    "an answer to nothing": (facts(link(MINE), answers=["other"]), "unknown_call_id"),
    "an answer to another user's request": (
        facts(link(MINE, MANAGERS), **APPROVES | {"answers": ["managers", "mine"]}),
        "unknown_call_id",
    ),
    "approving one's own turn": (facts(link(MANAGERS), answers=["managers"]), "not_allowed"),
    "an approver's message": (facts(link(MANAGERS), says="Hi", **APPROVES), "not_allowed"),
    "a message before a tool's output": (facts(link(TOOL), says="Hi"), "invalid_request"),
    "a message with a tool's output": (facts(link(TOOL), says="Hi", answers=["tool"]), "start"),
    "unstored, in a conversation": (
        facts(link(MINE, in_conversation=True), answers=["mine"], request=UNSTORED),
        "invalid_request",
    ),
    "unstored, answering all": (facts(link(MINE), answers=["mine"], request=UNSTORED), "start"),
    "unstored, answering in words": (
        facts(link(MINE), says="Hi", shown=["mine"], request=UNSTORED),
        "start",
    ),
    "unstored, with an unseen request": (
        facts(link(MINE), says="Hi", request=UNSTORED),
        "invalid_request",
    ),
    "unstored, beside a stalled turn": (
        facts(link(held=True, carries=True, stalled=["1"]), says="Hi", request=UNSTORED),
        "invalid_request",
    ),
    "a client's tool of a taken name": (
        facts(says="Hi", request={"options": {"tools": [{"name": "pay"}]}}),
        "invalid_request",
    ),
    "a twin": (facts(SPENT, answers=["mine"], earlier=Same(response())), "join"),
    "a twin, while draining": (
        facts(SPENT, answers=["mine"], earlier=Same(response()), draining=True),
        "join",
    ),
    "a twin that may not answer": (
        facts(link(MANAGERS), answers=["managers"], earlier=Same(response())),
        "not_allowed",
    ),
    "a rival": (facts(SPENT, answers=["mine"], earlier=Rival(SPENT)), "already_continued"),
    "a retry": (facts(SPENT, answers=["mine"], earlier=RETRY), "start"),
    "a retry, while draining": (
        facts(SPENT, answers=["mine"], earlier=RETRY, draining=True),
        "unavailable",
    ),
    "a retry behind a running turn": (
        facts(SPENT, answers=["mine"], earlier=Busy(response("in_progress"))),
        "response_in_progress",
    ),
    "too large a message": (facts(says="x" * 2000), "request_too_large"),
    "an approval of too large a checkpoint": (facts(HUGE, **APPROVES), "request_too_large"),
    "its withdrawal": (facts(HUGE, cause=Cause.WITHDRAWAL), "start"),
    "its deadline": (facts(HUGE, cause=Cause.DEADLINE), "start"),
    "a full replica": (facts(says="Hi", running_turns=5), "rate_limit_exceeded"),
}


@pytest.mark.parametrize(("given", "expected"), TABLE.values(), ids=TABLE)
def test_the_decision(given, expected):
    match decide(given):
        case Refuse(error):
            assert error.code == expected
        case Join(joined):
            assert (expected, joined) == ("join", given.earlier.response)
        case start:
            where = given.earlier.place if given.earlier else given.place
            assert (expected, start.place) == ("start", where)


def test_every_rule_decides_some_row():
    def deciding(given):
        applying = (rule for rule, causes in RULES if given.place.cause in causes)
        return next((rule for rule in applying if rule(given)), None)

    assert {deciding(given) for given, _ in TABLE.values()} == {None, *(rule for rule, _ in RULES)}
