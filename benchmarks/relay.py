"""The floor of the agent path: a model's stream in, Responses events out, and nothing stored.

Usage: relay.py PORT MODEL_URL
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import aiohttp
import orjson
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

PLACE = {"item_id": "msg_" + "0" * 48, "output_index": 0, "content_index": 0, "logprobs": []}


def frame(kind: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), orjson.dumps({"type": kind, **fields}))


async def relay(client: aiohttp.ClientSession, text: str) -> AsyncIterator[bytes]:
    body = {"model": "paced", "stream": True, "messages": [{"role": "user", "content": text}]}
    rest, said = b"", []
    async with client.post(f"{sys.argv[2]}/chat/completions", json=body) as reply:
        async for data in reply.content.iter_any():
            *events, rest = (rest + data).split(b"\n\n")
            frames = []
            for event in events:
                if event == b"data: [DONE]":
                    continue
                if delta := orjson.loads(event[6:])["choices"][0]["delta"].get("content"):
                    said.append(delta)
                    kind = "response.output_text.delta"
                    frames.append(frame(kind, sequence_number=len(said), delta=delta, **PLACE))
            if frames:
                yield b"".join(frames)
    yield frame("response.completed", response={"id": "resp_0", "text": "".join(said)})


async def create(request: Request) -> StreamingResponse:
    text = orjson.loads(await request.body())["input"]
    return StreamingResponse(relay(request.state.client, text), media_type="text/event-stream")


@asynccontextmanager
async def lifespan(_: Starlette) -> AsyncIterator[dict[str, aiohttp.ClientSession]]:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
        yield {"client": client}


if __name__ == "__main__":
    app = Starlette(routes=[Route("/responses", create, methods=["POST"])], lifespan=lifespan)
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
