"""Whether a request joins a response, is refused, or starts a turn.

`decide` is a pure function. All that it needs has been read before, into `Facts`, and all that
follows is written after, by admission.py. Its rules are the table `RULES`: the first that has
something to say decides.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from rejoinder.engine import Caller, Workflow
from rejoinder.engine.host import dump_message, dumps

from ...errors import ApiError, quote, unknown_call
from ...ledger.checkpoints import checkpoint_bytes
from ...ledger.format.items import REQUEST_INFO
from ...ledger.format.records import Response
from ...settings import Settings
from .. import refusals
from ..history.rounds import is_unknown_tool_error
from ..place import Place
from ..replica import Replica
from ..request import BRINGS_INPUT, Cause, TurnRequest
from .draft import Choice
from .twins import Busy, Found, Retry, Rival, Same


@dataclass(slots=True)
class Facts:
    request: TurnRequest
    place: Place
    choice: Choice
    earlier: Found | None
    answerer: Caller | None
    """The caller as requests know it: None if there is no authentication."""
    served: Callable[[], Sequence[Workflow]]
    settings: Settings
    running_turns: int = 0
    draining: bool = False

    @classmethod
    def of(
        cls,
        replica: Replica,
        request: TurnRequest,
        place: Place,
        choice: Choice,
        earlier: Found | None,
    ) -> Facts:
        return cls(
            request,
            place,
            choice,
            earlier,
            replica.answerer(request.caller),
            partial(replica.served_to, request.caller),
            replica.settings,
            len(replica.turns) + replica.compactions,
            replica.draining,
        )


@dataclass(slots=True)
class Join:
    response: Response


@dataclass(slots=True)
class Refuse:
    error: ApiError


@dataclass(slots=True)
class Start:
    place: Place


Decision = Join | Refuse | Start
Rule = Callable[[Facts], Decision | None]


def decide(facts: Facts) -> Decision:
    for rule in _RULES_OF[facts.place.cause]:
        if decision := rule(facts):
            return decision
    return Start(facts.place)


def _refuse(code: str, message: str, param: str | None = None) -> Refuse:
    return Refuse(ApiError(code, message, param=param))


# Is there such a place, and such an agent?


def conversation_is_being_erased(facts: Facts) -> Decision | None:
    found = facts.place.at or facts.place.conversation or facts.place.head
    if found is not None and found.deletions.closing:
        return _refuse("not_found", "This conversation has been deleted.")
    return None


def agent_is_unknown(facts: Facts) -> Decision | None:
    if facts.choice.workflow is not None:
        return None
    model, names = facts.choice.model, ", ".join(agent.name for agent in facts.served()[:50])
    problem = "Name an agent in 'model'" if model is None else f"There is no agent {quote(model)}"
    return _refuse("model_not_found", f"{problem}. This server has: {names}.", "model")


def another_agent_is_in_mid_turn(facts: Facts) -> Decision | None:
    parent = facts.place.parent
    if parent is None or not (parent.waiting or parent.resumable):
        return None
    if parent.agent == (name := facts.choice.name):
        return None
    message = f"This conversation is in the middle of a turn of {parent.agent}, not of {name}."
    return _refuse("invalid_request", message, "model")


# May this caller send this input here?


def an_answer_is_not_the_callers_to_give(facts: Facts) -> Decision | None:
    place, parent = facts.place, facts.place.parent
    for call_id in place.input.answers:
        request = place.request(call_id)
        if parent is None or request is None or not request.is_request:
            return Refuse(unknown_call(call_id))
        if request.to is None and not parent.visible_to(facts.request.caller):
            return Refuse(unknown_call(call_id))
        if not request.answerable_by(facts.answerer):
            return Refuse(refusals.not_allowed(request))
    return None


def an_answer_is_a_clients_own_error(facts: Facts) -> Decision | None:
    for call_id, output in facts.place.input.answers.items():
        request = facts.place.request(call_id)
        if request and not request.is_client_tool and is_unknown_tool_error(output):
            message = (
                f"This output names {REQUEST_INFO}, so it is a client's automatic error for a tool "
                f"that it does not know, not a person's answer. Declare a tool named {REQUEST_INFO}"
                ", or use the model NAME:chat."
            )
            return _refuse("invalid_answer", message, "input")
    return None


def an_approver_sends_messages(facts: Facts) -> Decision | None:
    new, parent = facts.place.input, facts.place.parent
    if (
        parent is None
        or parent.visible_to(facts.request.caller)
        or not (new.messages or new.history)
    ):
        return None
    message = "An approver sends only answers, and no messages, into another's conversation."
    return _refuse("not_allowed", message, "input")


def nothing_is_new(facts: Facts) -> Decision | None:
    place, new, parent = facts.place, facts.place.input, facts.place.parent
    if new.messages or new.answers or new.history:
        return None
    if parent is not None and (parent.resumable or parent is not place.seen):
        return None  # it resumes, or catches up with what others have done
    message = "'input' has nothing new. Send a message, or the output of a pending call."
    return _refuse("invalid_request", message, "input")


def a_conversations_response_is_not_to_be_stored(facts: Facts) -> Decision | None:
    if facts.request.store or not facts.place.joins_conversation:
        return None
    message = "A response in a conversation must be stored. Leave out 'store': false."
    return _refuse("invalid_request", message, "store")


def a_message_skips_a_tools_output(facts: Facts) -> Decision | None:
    new, parent = facts.place.input, facts.place.parent
    for call in parent.waiting if parent and new.messages else ():
        if call.is_client_tool and call.id not in new.answers:
            message = f"No tool output found for function call {call.id}. Send it before a message."
            return _refuse("invalid_request", message, "input")
    return None


def a_hold_would_not_be_stored(facts: Facts) -> Decision | None:
    """The one successor of a hold must be kept if anything is left to answer or to resume."""
    place, new, parent = facts.place, facts.place.input, facts.place.parent
    if facts.request.store or parent is None or not parent.held:
        return None
    left = [request for request in parent.waiting if request.id not in new.answers]
    if new.messages and len(left) == 1 and left[0].takes_text and not left[0].to:
        left = [] if left[0].repeatable or left[0].id in place.shown else left
    if not left and not parent.stalled_turns:
        return None
    message = (
        "With 'store': false, the requests that stay pending could never be answered. "
        "Answer them all, or leave it out."
    )
    return _refuse("invalid_request", message, "store")


def a_clients_tool_has_a_taken_name(facts: Facts) -> Decision | None:
    assert facts.choice.workflow is not None
    for tool in facts.request.options.get("tools", ()):
        if tool["name"] in _tool_names(facts.choice.workflow):
            message = f"The agent has a tool named {quote(tool['name'])}. Give yours another name."
            return _refuse("invalid_request", message, "tools")
    return None


@cache
def _tool_names(workflow: Workflow) -> frozenset[str]:
    found = [workflow]
    for each in found:
        found += [part for part in each.parts if part not in found]
    return frozenset(name for each in found for name in getattr(each, "tool_names", ()))


# Has it been here before?


def a_request_got_here_first(facts: Facts) -> Decision | None:
    match facts.earlier:
        case None:
            return None
        case Same(response):
            return Join(response)
        case Rival(link):
            return Refuse(refusals.already_continued(link, facts.place.input.answers))
        case Busy(running):
            return Refuse(refusals.in_progress(running, facts.request.caller))
        case Retry(place):
            return decide(replace(facts, place=place, earlier=None))


# Is there room?


def the_checkpoint_is_too_large(facts: Facts) -> Decision | None:
    """A turn that could only fail for its size must not take a held response's one successor."""
    items, parent = facts.place.input.items, facts.place.parent
    added = [dump_message(item.message) for item in items if item.message is not None]
    limit = facts.settings.max_checkpoint_bytes
    if len(dumps(added)) + (checkpoint_bytes(parent) if parent else 0) <= limit:
        return None
    return _refuse("request_too_large", refusals.too_large(limit), "input")


def the_replica_has_no_room(facts: Facts) -> Decision | None:
    if facts.draining:
        return _refuse("unavailable", "This replica is shutting down. Try again.")
    if facts.running_turns >= (limit := facts.settings.max_turns):
        message = f"This replica is running its limit of {limit:,} turns (max_turns). Try again."
        return _refuse("rate_limit_exceeded", message)
    return None


_ANY, _CHAT = frozenset(Cause), frozenset({Cause.CHAT})

# fmt: off
RULES: list[tuple[Rule, frozenset[Cause]]] = [
    # If this holds, the rule decides...                 ...for these causes.
    (conversation_is_being_erased,                       _ANY),
    (agent_is_unknown,                                   _ANY),
    (another_agent_is_in_mid_turn,                       _CHAT),
    (an_answer_is_not_the_callers_to_give,               BRINGS_INPUT),
    (an_answer_is_a_clients_own_error,                   BRINGS_INPUT),
    (an_approver_sends_messages,                         BRINGS_INPUT),
    (nothing_is_new,                                     BRINGS_INPUT),
    (a_conversations_response_is_not_to_be_stored,       _CHAT),
    (a_message_skips_a_tools_output,                     BRINGS_INPUT),
    (a_hold_would_not_be_stored,                         _CHAT),
    (a_clients_tool_has_a_taken_name,                    BRINGS_INPUT),
    (a_request_got_here_first,                           _ANY),
    (the_checkpoint_is_too_large,                        BRINGS_INPUT),
    (the_replica_has_no_room,                            _ANY),
]
# fmt: on

_RULES_OF = {cause: [rule for rule, causes in RULES if cause in causes] for cause in Cause}
