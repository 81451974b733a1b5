"""A scripted Chat Completions endpoint: 200 deltas at 50 a second. Usage: paced_model.py PORT"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator

import orjson
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route


def chunk(delta: dict[str, str], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    body = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "paced"}
    return b"data: %b\n\n" % orjson.dumps({**body, "choices": [choice]})


async def deltas() -> AsyncIterator[bytes]:
    for _ in range(200):
        await asyncio.sleep(0.02)
        yield chunk({"content": f"{time.time():.6f} "})
    yield chunk({}, "stop") + b"data: [DONE]\n\n"


async def complete(request: Request) -> StreamingResponse:
    await request.body()
    return StreamingResponse(deltas(), media_type="text/event-stream")


if __name__ == "__main__":
    app = Starlette(routes=[Route("/chat/completions", complete, methods=["POST"])])
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
