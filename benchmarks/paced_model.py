"""A Chat Completions endpoint that costs almost no CPU. Usage: paced_model.py PORT

The last message says "COUNT MILLISECONDS [WIDTH]": so many deltas, so far apart, each holding the
time at which it was sent, padded to that width.
"""

import asyncio
import sys
import time
from typing import cast

import httptools
import orjson
import uvloop

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
# What OpenAI repeats in every chunk.
ENVELOPE = {
    "id": "chatcmpl-" + "x" * 29,
    "object": "chat.completion.chunk",
    "created": 1_700_000_000,
    "model": "paced",
    "service_tier": "default",
    "system_fingerprint": "fp_0123456789",
    "usage": None,
}


def event(delta: dict[str, str], finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    return b"data: %b\n\n" % orjson.dumps({**ENVELOPE, "choices": [choice]})


def chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


DELTA = event({"content": "%-*.6f "})
END = chunk(event({}, "stop") + b"data: [DONE]\n\n") + chunk(b"")


class Model(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport, self.body = cast(asyncio.Transport, transport), b""
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        said, self.body = orjson.loads(self.body)["messages"][-1]["content"], b""
        count, gap, width = map(int, f"{said} 0".split()[:3])
        self.transport.write(HEAD)
        self.speak(count, gap / 1000, width)

    def speak(self, left: int, gap: float, width: int) -> None:
        while left and not self.transport.is_closing():
            self.transport.write(chunk(DELTA % (width - 1, time.time())))
            left -= 1
            if gap:
                asyncio.get_running_loop().call_later(gap, self.speak, left, gap, width)
                return
        if not self.transport.is_closing():
            self.transport.write(END)


async def main(port: int) -> None:
    server = await asyncio.get_running_loop().create_server(Model, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
