"""Nothing that a client saw is lost or changed, and a turn builds on what its client meant."""

from collections import defaultdict

from ..history import is_ended, text_of
from . import check
from .facts import answers_in, greetings, numbers_in, record_of


def _finished_items(exchange):
    done = [e["item"] for e in exchange.events if e["type"] == "response.output_item.done"]
    return done or exchange.response["output"]


def _erasable(facts, views):
    """The ids of the items that deleting may have emptied: those deleted, and their repeats."""
    deleted = [item for _, item in facts.deleted_items]
    ids, contents = {item["id"] for item in deleted}, [item.get("content") for item in deleted]
    seen = (item for view in views for item in _finished_items(view)) if deleted else ()
    return ids | {item["id"] for item in seen if "content" in item and item["content"] in contents}


@check
def a_response_never_changes(facts):
    for (id, _), views in facts.views.items():
        ended = [view for view in views if is_ended(view.response)]
        if not ended:
            continue
        first = min(ended, key=lambda view: view.ended)
        erasable = _erasable(facts, views)
        output = [item for item in first.response["output"] if item["id"] not in erasable]
        for view in views:
            if view in ended:
                if [
                    item for item in view.response["output"] if item["id"] not in erasable
                ] != output:
                    yield f"The output of {id} changed after it had ended."
                for name in ("status", "error", "usage", "previous_response_id"):
                    if view.response[name] != first.response[name]:
                        yield f"The {name} of {id} changed after it had ended."
            elif view.began > first.ended and not view.events:
                yield f"{id} runs again after it had ended."
            if any(
                item not in output and item["id"] not in erasable for item in _finished_items(view)
            ):
                yield f"An item that a client saw finished is not in {id} as it ended."


@check
def a_response_is_kept_and_ends(facts):
    for exchange in facts.of("read_back"):
        id = exchange.path.partition("?")[0].split("/")[2]
        if not exchange.ok and not facts.may_be_deleted(id):
            yield f"{id} was seen, and now gets {exchange.code or 'no reply'}."
        elif exchange.response and not is_ended(exchange.response):
            yield f"{id} never ends."


@check
def a_stream_has_no_gaps_and_replays_the_same(facts):
    """A replay is made anew once its log has expired, or has been erased with a deleted item."""
    seen = {}
    for exchange in (e for e in facts.exchanges if e.path != "/chat/completions"):
        # An `error` that ends only the connection repeats the last number.
        events = exchange.events[:-1] if _interrupted(exchange) else exchange.events
        if not events:
            continue
        first = int(exchange.path.partition("starting_after=")[2] or -1) + 1
        if [event["sequence_number"] for event in events] != [*range(first, first + len(events))]:
            yield f"The stream of {exchange.path} has a gap, or a number twice."
        if exchange.response is None or exchange.who.role or exchange.ended > 3600:
            continue
        id = exchange.response["id"]
        if not _is_logged(facts, id) or facts.may_be_deleted(id) or facts.deleted_items:
            continue
        for event in events:
            if seen.setdefault((id, event["sequence_number"]), event) != event:
                yield f"Event {event['sequence_number']} of {id} differs between two streams."
                break


def _interrupted(exchange):
    return bool(exchange.events) and exchange.events[-1]["type"] == "error"


def _is_logged(facts, id):
    """Whether every request that may have made this response asked for a stream or background."""
    makers = [
        e for e in facts.turns if not e.refused and (not e.response or e.response["id"] == id)
    ]
    return any(e.response and not e.who.role for e in makers) and all(
        e.body.get("stream") or e.body.get("background") for e in makers
    )


def _own_greeting(facts, exchange):
    """What the turn that this exchange's message began could see."""
    response = exchange.response and facts.ended.get(exchange.response["id"])
    found = greetings(response) if response else []
    return next((each for each in found if each.number in numbers_in(exchange)), None)


@check
def a_turn_continues_what_its_client_meant(facts):
    for exchange in facts.turns:
        parent, greeting = facts.ended.get(exchange.continues), _own_greeting(facts, exchange)
        if not (greeting and parent and parent["status"] == "completed" and greetings(parent)):
            continue
        if "previous_response_id" not in exchange.body and not _can_be_placed(facts, exchange):
            continue
        before = greetings(parent)[-1]
        if greeting.after != before.mark:
            yield f"{greeting.number} was meant to follow {before.mark}, not {greeting.after}."
        elif not facts.deleted_items and greeting.heard != [*before.heard, greeting.number]:
            yield f"{greeting.number} heard {greeting.heard}, after a turn with {before.heard}."


def _can_be_placed(facts, exchange):
    """Whether a resent history names its last response beyond doubt.

    An answer names the last response in which its call is pending, which may be a later one.
    """
    resent = exchange.body["input"][: -len(exchange.new)]
    if answers_in(exchange) or any(e.chat == exchange.chat for e, _ in facts.deletions):
        return False
    if facts.deleted_from(exchange.continues):  # an erased user's deletions belong to no chat
        return False
    if any(record_of(item.get("id", "")) == record_of(exchange.continues) for item in resent):
        return str(resent[-1].get("id")).startswith(("msg_", "fc_")) and (
            exchange.continues[5:] in resent[-1]["id"]
        )
    # Text alone: a reference, then turns that each have one message and a reply with none.
    refs = [n for n, item in enumerate(resent) if "[ref " in item["content"]]
    rest = [item["role"] for item in resent[refs[-1] + 1 :]] if refs else []
    whole = not any(not e.refused and not e.response for e in facts.turns)
    # Of two branches that read the same, word for word, text cannot name one.
    replies = [text_of(response) for response in facts.ended.values()]
    plain = all(replies.count(item["content"]) < 2 for item in resent)
    return whole and plain and bool(rest) and rest == ["user", "assistant"] * (len(rest) // 2)


@check
def a_conversation_lists_each_turn_once(facts):
    for listing in facts.of("read_back"):
        if "/items" not in listing.path or not listing.ok:
            continue
        conversation, items = listing.path.split("/")[2], listing.reply["data"]
        ids = [item["id"] for item in items]
        if len(set(ids)) < len(ids):
            yield f"{conversation} lists an item twice."
        gone = {item["id"] for _, item in facts.deleted_items}
        follows = defaultdict(set)
        for exchange in facts.turns:
            if exchange.body.get("conversation") != conversation or not exchange.response:
                continue
            id = exchange.response["id"]
            if id not in facts.ended or facts.may_be_deleted(id):
                continue
            greeting = _own_greeting(facts, exchange)
            if greeting and facts.ended[id]["status"] == "completed":
                follows[tuple(greeting.heard[:-1])].add(id)
                said = [item for item in facts.ended[id]["output"] if item["type"] == "message"]
                own = [item["id"] for item in said if f"[{greeting.number} is" in str(item)]
                if not set(own) <= {*ids, *gone}:
                    yield f"{conversation} has lost the reply to {greeting.number}."
        if not gone and any(len(responses) > 1 for responses in follows.values()):
            yield f"Two turns of {conversation} began from the same place."
