"""What must hold of a history, whatever died. Each check yields its violations."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator

from tests.support.strict import check_events

from .history import Execution, History, Json

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")


def by_step(history: History) -> dict[str, list[Execution]]:
    steps = defaultdict(list)
    for execution in history.executions:
        steps[execution.step].append(execution)
    return steps


def known_committed(history: History) -> dict[str, float]:
    """Each mark that a later step or a client has seen, and when that first happened."""
    sightings = [(execution.at, execution.saw) for execution in history.executions]
    for response, at in history.told:
        whole = [item for item in response["output"] if item["status"] == "completed"]
        sightings.append((at, re.findall(r"#[0-9a-f]{12}", json.dumps(whole))))
    return {mark: at for at, marks in sorted(sightings, reverse=True) for mark in marks}


def responses(history: History) -> Iterator[str]:
    for id in sorted(history.acknowledged):
        if history.stored.get(id) is None:
            yield f"{id} was acknowledged, and is gone"
    for response, _ in history.told:
        if (stored := history.stored.get(response["id"])) not in (None, response):
            yield f"{response['id']} was {response['output']}, and is now {stored['output']}"


def steps(history: History) -> Iterator[str]:
    committed = known_committed(history)
    for step, executions in by_step(history).items():
        if len({execution.key for execution in executions}) > 1:
            yield f"{step} ran under more than one step_key()"
        commits = [committed[each.mark] for each in executions if each.mark in committed]
        if len(commits) > 1:
            yield f"{step} was committed {len(commits)} times"
        for execution in executions if commits else ():
            if execution.at > commits[0] and not _cleared_before(history, execution, commits[0]):
                yield f"{step} ran again {execution.at - commits[0]:.2f} s after its commit"


def _cleared_before(history: History, execution: Execution, commit: float) -> bool:
    """A replica that was frozen as it began a step goes on with that step when it thaws."""
    return any(
        pid == execution.pid and began < commit and began < execution.at < ended + 1
        for pid, began, ended in history.freezes
    )


def approvals(history: History) -> Iterator[str]:
    executions, committed = by_step(history), known_committed(history)
    for name, approved in history.approved.items():
        if len(history.successors[name]) > 1:
            yield f"the approval of {name} has the successors {sorted(history.successors[name])}"
        payments = executions.get(f"{name}/pay", [])
        keys, paid = {each.key for each in payments}, sum(p.mark in committed for p in payments)
        if (len(keys), paid) != (approved, approved):
            yield f"{name}, approved: {approved}, was paid {paid} times under {len(keys)} keys"


def turns(history: History) -> Iterator[str]:
    for id, response in history.stored.items():
        if response is not None and response["status"] in ("queued", "in_progress"):
            yield f"{id} is still {response['status']}"
    yield from (f"the store still has the lease {lease}" for lease in history.leases)


def streams(history: History) -> Iterator[str]:
    for events in history.streams:
        id = events[0].get("response", {}).get("id")
        if [event["sequence_number"] for event in events] != list(range(len(events))):
            yield f"the stream of {id} has a gap or a repeat"
        elif [n for n, e in enumerate(events) if e["type"] in _ENDINGS] != [len(events) - 1]:
            yield f"the stream of {id} does not end with its one terminal event"
        elif events != history.replays.get(id):
            yield f"the replay of {id} is not what its client got"
        elif not _adds_up(events):
            yield f"the deltas of {id} do not add up to its text"
        elif was_cut(events):  # too slow for all, and these are the ones that a crash shaped
            try:
                check_events(events)
            except AssertionError as error:
                yield f"the stream of {id} breaks a strict client: {error!s:.300}"


def was_cut(events: list[Json]) -> bool:
    return any(item["status"] == "incomplete" for item in events[-1]["response"]["output"])


def _adds_up(events: list[Json]) -> bool:
    texts = defaultdict(str)
    for event in events:
        if event["type"] == "response.output_text.delta":
            texts[event["item_id"]] += event["delta"]
    output = events[-1]["response"]["output"]
    return all(texts[i["id"]] == i["content"][0]["text"] for i in output if i.get("content"))


PROMISES = {
    "no acknowledged response lost or changed": responses,
    "no committed step run again": steps,
    "no approval spent twice": approvals,
    "no turn left running": turns,
    "no stream with a gap": streams,
    "every conversation ended as it should": lambda history: history.surprises,
}


def check(history: History) -> dict[str, list[str]]:
    """The violations of each promise."""
    return {promise: list(violations(history)) for promise, violations in PROMISES.items()}
