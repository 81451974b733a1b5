"""The floor: the least that Starlette and Redis can do for the benchmark's workloads.

Each turn makes two Redis round trips (admit, commit) and runs no workflow and no validation.
It is a yardstick, not a server. Usage: floor.py PORT REDIS_URL
"""

import secrets
import sys
from collections.abc import AsyncIterator
from typing import Any

import orjson
import uvicorn
from redis.asyncio import Redis
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

redis = Redis.from_url(sys.argv[2], max_connections=1000)
admit = redis.register_script(
    "redis.call('SET', KEYS[1], ARGV[1]) return redis.call('GET', KEYS[2])"
)
commit = redis.register_script("return redis.call('SET', KEYS[1], ARGV[1], 'EX', 600)")


def output_for(body: dict[str, Any]) -> dict[str, Any]:
    given = body["input"]
    if body["model"] == "ask" and isinstance(given, str):
        return {"type": "function_call", "call_id": "call_" + secrets.token_hex(16)}
    text = given if isinstance(given, str) else given[0]["output"]
    return {"type": "message", "content": [{"text": text}]}


def frame(kind: str, **fields: Any) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (kind.encode(), orjson.dumps({"type": kind, **fields}))


async def deltas(key: str, response: dict[str, Any]) -> AsyncIterator[bytes]:
    place = {"item_id": key, "output_index": 0, "content_index": 0, "logprobs": []}
    log = []
    for n in range(500):
        log.append(frame("response.output_text.delta", sequence_number=n, delta="abcde", **place))
        yield log[-1]
    await commit([key], [b"".join(log)])
    yield frame("response.completed", response=response)


async def create(request: Request) -> Response:
    raw = await request.body()
    body, key = orjson.loads(raw), "resp_" + secrets.token_hex(16)
    await admit([key, body.get("previous_response_id", "none")], [raw])
    response = {"id": key, "status": "completed", "output": [output_for(body)], "rest": "x" * 700}
    if body.get("stream"):
        return StreamingResponse(deltas(key, response), media_type="text/event-stream")
    encoded = orjson.dumps(response)
    await commit([key], [encoded])
    return Response(encoded, media_type="application/json")


if __name__ == "__main__":
    app = Starlette(routes=[Route("/responses", create, methods=["POST"])])
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
