"""One light driver for this project, the peer and the floor. It checks every reply."""

from __future__ import annotations

import asyncio
import json
import os
import re
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]

CLIENTS = 32
WORKLOADS = ("echo", "ask", "stream")
DELTA = b"event: response.output_text.delta"


class WrongReply(Exception):
    pass


class Refused(WrongReply):
    """A reply that is not a 200."""

    def __init__(self, head: bytes, body: bytes) -> None:
        super().__init__(head + body)
        self.head = head


class Connection:
    """One keep-alive HTTP/1.1 connection, kept light so that it leaves the CPU to the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, model: str):
        self.reader, self.writer, self.model = reader, writer, model

    @classmethod
    async def open(cls, port: int, model: str) -> Connection:
        return cls(*await asyncio.open_connection("127.0.0.1", port, limit=2**24), model)

    def close(self) -> None:
        self.writer.close()

    async def chunks(self, path: bytes = b"/responses", **fields: Any) -> AsyncIterator[bytes]:
        """Post, and yield the reply's body as it arrives."""
        body = json.dumps({"model": self.model, **fields}).encode()
        self.writer.write(
            b"POST %b HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
            b"Content-Length: %d\r\n\r\n%s" % (path, len(body), body)
        )
        head = (await self.reader.readuntil(b"\r\n\r\n")).lower()
        if head[9:12] != b"200":
            raise Refused(head, await self.reader.read(500))
        if b"content-length:" in head:
            length = head.split(b"content-length:")[1].split(b"\r\n")[0]
            yield await self.reader.readexactly(int(length))
            return
        while size := int(await self.reader.readline(), 16):
            yield (await self.reader.readexactly(size + 2))[:-2]
        await self.reader.readline()

    async def post(self, **fields: Any) -> bytes:
        return b"".join([chunk async for chunk in self.chunks(**fields)])

    async def turn(self, **fields: Any) -> Json:
        response: Json = json.loads(await self.post(**fields))
        expect(response["status"] == "completed", response)
        return response


def expect(holds: bool, seen: object) -> None:
    if not holds:
        raise WrongReply(str(seen)[:500])


def link_to(response: Json) -> Json:
    """The fields that continue a response; the peer also needs its own id sent back."""
    extra = {key: response[key] for key in ("agent_session_id",) if response.get(key)}
    return {"previous_response_id": response["id"], **extra}


def text_of(response: Json) -> str:
    messages = [item for item in response["output"] if item["type"] == "message"]
    return "".join(part["text"] for item in messages for part in item["content"])


async def echo(connection: Connection, n: int) -> None:
    """One turn through three nodes."""
    response = await connection.turn(input=f"hello {n}")
    expect(f"hello {n}" in text_of(response), response)


async def pause(connection: Connection, n: int) -> Json:
    """Begin an `ask`, and return the fields of the request that answers it."""
    paused = await connection.turn(input=f"hello {n}")
    call = next(item for item in paused["output"] if item["type"] == "function_call")
    answer = {"type": "function_call_output", "call_id": call["call_id"], "output": f"yes {n}"}
    return {"input": [answer], **link_to(paused)}


async def resume(connection: Connection, answer: Json) -> None:
    done = await connection.turn(**answer)
    expect(answer["input"][0]["output"] in text_of(done), done)


async def ask(connection: Connection, n: int) -> None:
    """Two turns: a pause, then its answer."""
    await resume(connection, await pause(connection, n))


async def stream(connection: Connection, _: int) -> None:
    """One streamed turn of 500 text deltas."""
    body = await connection.post(input="go", stream=True)
    deltas = body.count(DELTA)
    expect(deltas >= 500 and b"event: response.completed" in body, f"{deltas} deltas")


async def chat(connection: Connection, n: int, link: Json) -> None:
    """The next turn of this client's one conversation; each reply has 200 characters."""
    response = await connection.turn(input=f"message {n}", **link)
    expect(len(text_of(response)) >= 200, response)
    link.update(link_to(response))


async def each(
    port: int, model: str, count: int, work: Callable[[Connection, int], Awaitable[T]]
) -> list[T]:
    """Do a piece of work so many times, shared among the clients. The results have no order."""
    numbers = iter(range(count))

    async def client() -> list[T]:
        connection = await Connection.open(port, model)
        results = [await work(connection, n) for n in numbers]
        connection.close()
        return results

    runs = await asyncio.gather(*(client() for _ in range(CLIENTS)))
    return [result for run in runs for result in run]


async def timed(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


def cpu_seconds(pid: int) -> float:
    """From the process's CPU clock, which counts nanoseconds and includes threads that ended."""
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives


async def share_of_a_core(pid: int, seconds: float) -> float:
    before, began = cpu_seconds(pid), time.monotonic()
    await asyncio.sleep(seconds)
    return (cpu_seconds(pid) - before) / (time.monotonic() - began)


def peak_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def percentile(times: list[float], share: float) -> float:
    return sorted(times)[int(share * (len(times) - 1))]


@dataclass
class Load:
    done: int
    per_second: float
    p50_ms: float
    p99_ms: float


async def load(port: int, workload: str, clients: int, seconds: float) -> Load:
    work = {"echo": echo, "ask": ask, "stream": stream}[workload]

    async def client(deadline: float) -> list[float]:
        connection = await Connection.open(port, workload)
        times: list[float] = []
        while time.perf_counter() < deadline:
            times.append(await timed(work(connection, len(times))))
        connection.close()
        return times

    start = time.perf_counter()
    runs = await asyncio.gather(*(client(start + seconds) for _ in range(clients)))
    wall, times = time.perf_counter() - start, [took for run in runs for took in run]
    p50, p99 = 1e3 * statistics.median(times), 1e3 * percentile(times, 0.99)
    return Load(len(times), len(times) / wall, p50, p99)
