"""A history told line by line, with short names for its ids."""

import re
import traceback
from collections import Counter

from .history import text_of

_ID = re.compile(r"(resp|call|conv|msg|fco|fc|rs)_[0-9a-f]{24}\w*")
_ROUTINE = ("open", "list_inboxes", "read_back")
"""What only looks, and is told only if a violation may turn on it."""
_EXPIRY = "!! all replicas but one are killed, and months pass"


def tell(plan, history, violations):
    lines = [(note.at, f"!! {note.text}") for note in history.faults]
    lines += [(e.at, f"   {e.ticket} {_effect(e)}") for e in history.effects]
    lines += [(n.at, _EXPIRY) for n in history.notes if n.text == "expire"]
    blamed = " ".join(violation.text for violation in violations)
    for exchange in history.exchanges:
        named = [match[0] for match in _ID.finditer(exchange.path)] or [str(exchange.who)]
        if exchange.purpose not in _ROUTINE or any(name in blamed for name in named):
            lines.append((exchange.began, _exchange(exchange)))
    replicas = "one replica" if plan.replicas == 1 else f"{plan.replicas} replicas"
    told = [f"Seed {plan.seed}, {replicas}: {', '.join(step.act for step in plan.steps)}."]
    told += [f"{at:9.3f}  {line}" for at, line in sorted(lines, key=lambda line: line[0])]
    told += [f"BROKEN {check}: {text}" for check, text in dict.fromkeys(violations)]
    for message, error in history.errors:
        if error is not None and f"{message} {error!r}" in blamed:
            told.append("".join(traceback.format_exception(error, limit=-6)).rstrip())
            break
    return _shorten_ids("\n".join(told))


def _effect(effect):
    details = effect.details
    if effect.kind == "asked":
        limit = f", for {details['timeout']} s" if details["timeout"] else ""
        return f"is asked of {details['to'] or 'the customer'} as {details['call_id']}{limit}"
    return f"{effect.kind}: {' '.join(map(str, details.values()))}"


def _exchange(exchange):
    asked = f"{exchange.method} {exchange.path.partition('?limit')[0]}"
    if exchange.is_turn:
        asked = _turn(exchange)
    head = f"{exchange.who} to {exchange.replica} ({exchange.purpose}): {asked}"
    return f"{head}\n{'':14}-> {_reply(exchange)} (at {exchange.ended:.3f})"


def _turn(exchange):
    body = exchange.body
    new = exchange.new or body["input"][-1:] * (exchange.purpose == "stray")
    said = [repr(i["content"]) if "role" in i else f"{i['call_id']}={i['output']}" for i in new]
    words = [" + ".join(said) or "empty input"]
    if place := body.get("conversation"):
        words.append(f"in {place}")
    elif place := body.get("previous_response_id"):
        words.append(f"after {place}")
    elif exchange.continues:
        form = "text" if body["model"].endswith(":chat") else "items"
        words.append(f"after the resent {form} up to {exchange.continues}")
    words += [way for way in ("stream", "background") if body.get(way)]
    return ", ".join([*words, *filter(None, [exchange.key])])


def _reply(exchange):
    if response := exchange.response:
        calls = [item["call_id"] for item in response["output"] if item["type"] == "function_call"]
        following = response.get("next_response_id")
        words = [response["id"], response["status"], " ".join(text_of(response).split()), *calls]
        return " ".join(filter(None, [*words, following and f"next: {following}"]))
    if exchange.status is None:
        return "no reply"
    if exchange.code:
        return f"{exchange.status} {exchange.code} {exchange.reply['error'].get('response_id', '')}"
    if exchange.reply and "data" in exchange.reply:
        return f"[{', '.join(entry['id'] for entry in exchange.reply['data'])}]"
    return f"{len(exchange.events)} events" if exchange.events else "ok"


def _shorten_ids(text):
    names, counts = {}, Counter()

    def name(match):
        if match[0] not in names:
            counts[match[1]] += 1
            names[match[0]] = f"{match[1]}{counts[match[1]]}"
        return names[match[0]]

    return _ID.sub(name, text)
