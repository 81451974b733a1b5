"""Faults to plant in the server, to show that the simulation finds them.

Each rewrites a piece of one function's source for as long as it is planted. If that function moves
or the piece changes, planting fails and says so: then write the same fault anew.
"""

import __future__

import inspect
import pkgutil
import textwrap
from contextlib import contextmanager
from types import CodeType
from typing import NamedTuple


class Plant(NamedTuple):
    function: str
    right: str
    wrong: str
    check: str
    """The check that must find it."""
    focus: str = ""
    """Acts, scripts and styles that lead to it within the few seeds that a test can afford."""


PLANTS = {
    "a_taken_event_is_kept_again": Plant(
        "background.events:_settle_offers",
        "_Fate.TAKEN in fates",
        "False",
        "an_event_is_given_only_to_those_that_waited_together",
        "pay_in listen",
    ),
    "an_event_that_nobody_took_is_dropped": Plant(
        "background.events:_settle_offers",
        "_Fate.TAKEN in fates",
        "True",
        "no_event_is_lost",
        "pay_in withdraw_wait rush",
    ),
    "an_admitted_turn_is_cancelled_as_if_refused": Plant(
        "turns.run.turn:Turn._on_failed_write",
        "if self.admitted.done():",
        "if False:",
        "nothing_breaks_inside_the_server",
        "chat_in_windows refuse_write",
    ),
    "a_timer_is_not_listed": Plant(
        "ledger.format.indexes:request",
        "if pending.deadline is not None:",
        "if pending.deadline is not None and pending.is_request:",
        "every_wait_ends",
        "nap",
    ),
    "each_replica_fires_a_schedule": Plant(
        "background.schedules:Schedules._fire",
        "{time!r}",
        "{time!r}{self._replica.name}",
        "a_schedule_fires_once_each_time",
        "chat",
    ),
    "a_refused_webhook_is_dropped": Plant(
        "background.webhooks:Webhooks.send",
        "again <= webhook.created_at + _GIVE_UP_AFTER",
        "False",
        "every_webhook_is_sent_and_true",
        "send claim",
    ),
    "a_pasted_ref_leads_into_anothers_run": Plant(
        "ledger.format.records:Response.visible_to",
        "return ",
        "return True or ",
        "a_resent_history_joins_nobody_elses_run",
        "chat_in_windows",
    ),
    "a_match_by_digest_answers": Plant(
        "turns.admit.locate:Locator.after",
        "place.shown = ()",
        "pass",
        "a_resent_history_answers_only_what_it_shows",
        "chat_in_windows",
    ),
    "a_twin_runs_again": Plant(
        "ledger.writes:admission",
        "expect[fields.RESPONSE + own] = Expect.ABSENT",
        "expect.setdefault(fields.RESPONSE + own, Expect.ABSENT)",
        "a_response_never_changes",
        "twin conversation chat",
    ),
    "two_requests_share_a_key": Plant(
        "turns.admit.idempotency:IdempotencyKey.response",
        "if claim.request != self._request:",
        "if claim.request != self._request and await self._ledger.link(self._tenant, claim.id):",
        "a_key_names_one_response",
        "rival chat",
    ),
    "joining_binds_no_key": Plant(
        "turns.admit.admission:_decide_and_act",
        "await key.bind(response)",
        "pass",
        "a_key_names_one_response",
        "rival answer confirm",
    ),
    "a_message_gives_up_an_approved_turn": Plant(
        "turns.run.replay:restore",
        "keep=parent.stalled_turns",
        "keep=()",
        "an_approved_payment_is_not_lost",
        "approve shaky_claim",
    ),
    "a_message_answers_an_unseen_request": Plant(
        "turns.output.pauses:answered_by_message",
        "each.repeatable or each.id in shown",
        "True",
        "a_message_answers_only_what_its_sender_was_shown",
        "approve claim_then_question",
    ),
    "an_entry_goes_without_a_second_look": Plant(
        "ledger.janitor:Janitor.after_turn",
        "if request.id in final:",
        "if True:",
        "what_waits_is_in_the_inbox",
        "answer retry_failure both previous",
    ),
    "a_pause_is_not_listed": Plant(
        "ledger.writes:ending",
        "if list_name:",
        "if list_name == fields.FAILED:",
        "the_lists_agree_with_the_records",
        "send branch confirm",
    ),
    "a_deadline_is_not_indexed": Plant(
        "ledger.writes:_list_requests",
        "indexes.request(response, request, expires)",
        "indexes.request(response, replace(request, deadline=None), expires)",
        "every_deadline_fires",
        "hurry",
    ),
    "a_conversation_is_erased_while_open": Plant(
        "ledger.upkeep.erasure:_close_and_erase",
        "await store.write(key, close)",
        "pass",
        "what_is_deleted_leaves_the_store",
        "delete_conversation conversation chat",
    ),
    "a_deleted_item_is_heard": Plant(
        "turns.run.replay:new_run",
        "hidden=base.hidden",
        "hidden=()",
        "a_deleted_item_is_neither_listed_nor_heard",
        "delete_item conversation confirm",
    ),
    "a_regenerated_reply_is_not_told_apart": Plant(
        "turns.history.resent:Resent._child",
        "_said(c.response) != heard",
        "False",
        "a_turn_continues_what_its_client_meant",
        "answer compare_offers text quick",
    ),
    "a_hold_has_two_successors": Plant(
        "ledger.writes:admission",
        "expect[fields.SUCCESSOR + before] = Expect.ABSENT",
        "pass",
        "an_approval_is_spent_once",
        "twin confirm",
    ),
    "writes_are_not_fenced": Plant(
        "ledger.leases:Fence._renew",
        "{lease_field: self._stored, **expect}",
        "{}",
        "a_response_never_changes",
        "freeze answer confirm",
    ),
    "a_key_crosses_tenants": Plant(
        "ledger.claims:Claim.__init__",
        "Key(caller.tenant,",
        "Key('shop',",
        "a_key_is_refused_only_if_it_was_used",
        "twin chat",
    ),
    "a_user_sees_the_whole_tenant": Plant(
        "ledger.format.records:Response.visible_to",
        "return ",
        "return True or ",
        "another_persons_id_is_unknown",
        "stray chat",
    ),
    "a_key_is_kept_for_ever": Plant(
        "ledger.claims:Claim.name",
        "self._store.now() + self._kept",
        "None",
        "no_key_is_left_over",
        "twin chat",
    ),
    "a_deleted_response_is_shown_empty": Plant(
        "turns.run.follow:still_kept",
        " or link.response.deleted",
        "",
        "a_response_never_changes",
        "cancel delete_response conversation slow",
    ),
    "a_late_twin_brings_back_what_was_deleted": Plant(
        "ledger.writes:admission",
        "if reserved:",
        "if False:",
        "what_is_deleted_stays_gone",
        "delete_between_twins previous chat",
    ),
    "a_cancel_makes_up_what_was_deleted": Plant(
        "turns.run.recovery:cancel",
        " and not response.store",
        "",
        "a_response_never_changes",
        "cancel delete_response previous slow",
    ),
    "a_branch_frees_what_the_head_needs": Plant(
        "ledger.upkeep.deleted_items:_Erasure.add",
        "if response.in_conversation:",
        "if False:",
        "nothing_breaks_inside_the_server",
        "branch delete_item answer conversation choose",
    ),
}


@contextmanager
def planted(name):
    if name is None:
        yield
        return
    plant = PLANTS[name]
    function = pkgutil.resolve_name(f"rejoinder.server.{plant.function}")
    source = textwrap.dedent(inspect.getsource(function))
    if source.count(plant.right) != 1:
        raise LookupError(f"To plant {name}, {plant.function} must have {plant.right!r} once.")
    source = source.replace(plant.right, plant.wrong)
    module = compile(source, f"<{name}>", "exec", __future__.annotations.compiler_flag)
    [code] = [constant for constant in module.co_consts if isinstance(constant, CodeType)]
    right, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = right
