"""Whether ten times the size of a request costs the server more than ten times as much.

Each case makes what it needs on one server, and returns the request to measure. That goes to
another, newly started and under a memory cap, so that nothing is cached and no memory is left over.
"""

from __future__ import annotations

import resource
from collections.abc import Callable
from typing import Any

import httpx

from tests.support.processes import Server

from . import rig
from .drive import Json, cpu_seconds, expect, peak_bytes

CAP = 2**30

Call = tuple[str, str, Json | None]


def _turn(model: str, input: Any, **fields: Any) -> Call:
    return "POST", "/responses", {"model": model, "input": input, **fields}


def _send(http: httpx.Client, call: Call) -> httpx.Response:
    method, path, body = call
    reply = http.request(method, path, json=body)
    expect(reply.status_code == 200 and '"status":"failed"' not in reply.text, reply.text)
    return reply


def _user(text: Any) -> Json:
    return {"role": "user", "content": text}


def _history(count: int) -> list[Json]:
    """A chat that began on some other server, with a tool call in every turn."""
    items: list[Json] = []
    for n in range(count // 4 - 1):
        items += [
            _user(f"Question {n}?"),
            {"type": "function_call", "call_id": f"c{n}", "name": "find", "arguments": "{}"},
            {"type": "function_call_output", "call_id": f"c{n}", "output": "Found."},
            {"role": "assistant", "content": f"Answer {n}."},
        ]
    return [*items, _user("And now?")]


def _chat(http: httpx.Client, turns: int) -> list[Json]:
    conversation = _send(http, ("POST", "/conversations", {})).json()["id"]
    calls = (_turn("echo", f"{n:200}", conversation=conversation) for n in range(turns))
    return [_send(http, call).json() for call in calls]


def text(http: httpx.Client, size: int) -> Call:
    return _turn("echo", "x" * size, stream=True)


def image(http: httpx.Client, size: int) -> Call:
    part = {"type": "input_image", "image_url": f"data:image/png;base64,{'A' * size}"}
    return _turn("scripted", [_user([part])])


def items(http: httpx.Client, count: int) -> Call:
    return _turn("scripted", _history(count))


def parts(http: httpx.Client, count: int) -> Call:
    return _turn("scripted", [_user([{"type": "input_text", "text": "Word."}] * count)])


def nesting(http: httpx.Client, depth: int) -> Call:
    schema: Json = {"type": "string"}
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    tool = {"type": "object", "properties": {f"field{n}": schema for n in range(1000)}}
    return _turn(
        "scripted", "Hello.", tools=[{"type": "function", "name": "t", "parameters": tool}]
    )


def tools(http: httpx.Client, count: int) -> Call:
    schema = {"type": "object", "properties": {f"field{n}": {"type": "string"} for n in range(20)}}
    declared = [{"type": "function", "name": f"t{n}", "parameters": schema} for n in range(count)]
    return _turn("scripted", "Hello.", tools=declared)


def added_items(http: httpx.Client, count: int) -> Call:
    return "POST", "/conversations", {"items": _history(count)}


def answers(http: httpx.Client, count: int) -> Call:
    asked = _send(http, _turn("asks", str(count))).json()["output"]
    given = [
        {"type": "function_call_output", "call_id": c["call_id"], "output": "1"} for c in asked
    ]
    return _turn("asks", given)


def next_turn(http: httpx.Client, turns: int) -> Call:
    return _turn("scripted", "And now?", previous_response_id=_chat(http, turns)[-1]["id"])


def resent(http: httpx.Client, turns: int) -> Call:
    """With no id but the first reply's, so that every later turn has to be found."""
    first, *later = _chat(http, turns)
    history = [_user(f"{0:200}"), *first["output"]]
    for n in range(1, len(later) + 1):
        history += [_user(f"{n:200}"), {"role": "assistant", "content": f"{n:200}"}]
    return _turn("echo", [*history, _user("And now?")])


def deletion(http: httpx.Client, turns: int) -> Call:
    return "DELETE", f"/conversations/{_chat(http, turns)[0]['conversation']['id']}", None


def _counted(model: str, **fields: Any) -> Callable[[httpx.Client, int], Call]:
    return lambda http, count: _turn(model, str(count), **fields)


CASES: list[tuple[str, int, Callable[[httpx.Client, int], Call]]] = [
    ("Bytes of text, streamed back", 1_000_000, text),
    ("Bytes of an image", 3_000_000, image),
    ("Input items", 2000, items),
    ("Parts of one message", 10_000, parts),
    ("Levels of nesting, in 1,000 schemas", 12, nesting),
    ("Client tools", 200, tools),
    ("Items added to a conversation", 2000, added_items),
    ("Steps in a turn", 2000, _counted("steps")),
    ("Deltas in a stream", 20_000, lambda http, count: _turn("deltas", f"{count} 0", stream=True)),
    ("Messages in a turn", 500, _counted("messages", stream=True)),
    ("Values of state", 5000, _counted("state")),
    ("Requests in a pause", 500, _counted("asks")),
    ("Answers in a request", 500, answers),
    ("Turns before this one", 500, next_turn),
    ("Turns in a resent history", 300, resent),
    ("Turns in a deleted conversation", 300, deletion),
]


def _server(store: str) -> Server:
    return rig.rejoinder(store, "echo", "scripted", "steps", "deltas", "messages", "state", "asks")


def _client(server: Server) -> httpx.Client:
    return httpx.Client(base_url=server.url, timeout=600, trust_env=False)


def _measure(store: str, call: Call) -> tuple[float, float]:
    """The server's milliseconds of CPU, and the megabytes by which its peak memory rose."""
    with _server(store) as server, _client(server) as http:
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (CAP, CAP))
        _send(http, _turn("scripted", "Warm up.", stream=True))
        cpu, peak = cpu_seconds(server.pid), peak_bytes(server.pid)
        _send(http, call)
        return 1e3 * (cpu_seconds(server.pid) - cpu), (peak_bytes(server.pid) - peak) / 1e6


async def limits(percent: int) -> None:
    """At this percentage of each case's size."""
    rows = []
    for name, full_size, case in CASES:
        size = max(full_size * percent // 100, 2)
        with rig.redis() as redis:
            with _server(redis.url) as server, _client(server) as http:
                calls = [case(http, size), case(http, 10 * size)]
            (time, memory), (more_time, more_memory) = (_measure(redis.url, c) for c in calls)
        # Less than a megabyte fits into what the allocator holds anyway.
        growth = more_memory / memory if memory >= 1 else "too little"
        rows.append([name, size, 10 * size, more_time, more_time / time, more_memory, growth])
    header = ["Size of", "Small", "Large", "Large, CPU ms", "Ratio", "Large, MB", "Ratio"]
    rig.table(header, rows)
