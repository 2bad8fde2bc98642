#!/usr/bin/env python3
"""Times any OpenAI-style server through /v1/completions, and prints a line of JSON for each workload.

Prompts are random token ids, so the model may have random weights and no tokenizer. Answers are greedy, and the server
must honour `ignore_eos`. Lengths and arrival times are the same in every run. The tokens are not, so a prefix cache
helps only within `shared-prefix`.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import re
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

Figures = dict[str, float]


@dataclass
class Call:
    prompt: list[int]
    new_tokens: int
    delay: float = 0
    sent: float = 0
    ended: float = 0
    token_times: list[float] = field(default_factory=list)  # of a stream's chunks


class Reply(asyncio.Protocol):
    """Notes when each piece of a reply comes. It is parsed afterwards, so that the client keeps up with any server."""

    def __init__(self) -> None:
        self.pieces: list[tuple[float, bytes]] = []
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self.pieces.append((time.perf_counter(), data))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


def read_reply(call: Call, reply: Reply, streams: bool) -> None:
    """An answer that is cut short would flatter the server, so it is an error."""
    text, times = b"", []
    for moment, piece in reply.pieces:
        times += [moment] * (text[-6:] + piece).count(b"data: {")
        text += piece
    if not re.search(rb'"completion_tokens": *%d\b' % call.new_tokens, text):
        raise SystemExit(f"A reply does not have its {call.new_tokens} tokens: {text[-400:].decode(errors='replace')}")
    call.ended = reply.pieces[-1][0]
    call.token_times = times[:-1]  # The last chunk has the usage.
    if streams and len(call.token_times) < call.new_tokens / 10:
        raise SystemExit("The server streams too few chunks to time its tokens. Ask it for more with --stream-body.")


@dataclass
class Server:
    url: str
    body: dict[str, Any]
    stream_body: dict[str, Any]
    scale: int
    repeats: int

    def ids(self, count: int) -> list[int]:
        return random.choices(range(1000 // self.scale, 50000 // self.scale**2), k=max(count // self.scale, 1))

    def encode(self, call: Call, streams: bool) -> bytes:
        body = {"prompt": call.prompt, "max_tokens": call.new_tokens, "temperature": 0, "ignore_eos": True, **self.body}
        if streams:
            body |= {"stream": True, "stream_options": {"include_usage": True}, **self.stream_body}
        content = json.dumps(body)
        url = urlsplit(self.url)
        head = [f"POST {url.path.rstrip('/')}/v1/completions HTTP/1.1", f"Host: {url.netloc}", "Connection: close"]
        head += ["Content-Type: application/json", f"Content-Length: {len(content)}"]
        if key := os.environ.get("OPENAI_API_KEY"):
            head.append(f"Authorization: Bearer {key}")
        return "\r\n".join([*head, "", content]).encode()

    async def send(self, call: Call, request: bytes) -> Reply:
        await asyncio.sleep(call.delay)
        call.sent = time.perf_counter()
        url = urlsplit(self.url)
        secure = url.scheme == "https"
        loop = asyncio.get_running_loop()
        port = url.port or (443 if secure else 80)
        transport, reply = await loop.create_connection(Reply, url.hostname or "", port, ssl=secure)
        transport.write(request)
        await reply.closed.wait()
        return reply

    async def run(self, calls: Sequence[Call], streams: bool) -> float:
        """Returns when the first was sent."""
        requests = [self.encode(call, streams) for call in calls]
        for call, reply in zip(calls, await asyncio.gather(*map(self.send, calls, requests)), strict=True):
            read_reply(call, reply, streams)
        return min(call.sent for call in calls)

    async def medians(self, measure: Callable[[], Awaitable[Figures]]) -> Figures:
        runs = [await measure() for _ in range(self.repeats)]
        return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def chat_calls(server: Server, count: int, own_tokens: tuple[int, int], prefix: Sequence[int] = ()) -> list[Call]:
    lengths = random.Random(1)
    return [
        Call([*prefix, *server.ids(lengths.randint(*own_tokens))], lengths.randint(150, 250) // server.scale)
        for _ in range(count // server.scale)
    ]


async def decode(server: Server, batch: int) -> Figures:
    """128 tokens in and 256 out. The rate counts from the earliest first token, as `lockstep bench` does."""

    async def measure(new_tokens: int = 256) -> Figures:
        calls = [Call(server.ids(128), max(new_tokens // server.scale, 2)) for _ in range(batch)]
        start = await server.run(calls, streams=True)
        firsts = [call.token_times[0] for call in calls]
        seconds = max(call.ended for call in calls) - min(firsts)
        rate = sum(call.new_tokens - 1 for call in calls) / seconds
        return {"tokens_per_second": rate, "last_first_token_ms": 1e3 * (max(firsts) - start)}

    await measure(new_tokens=16)
    return await server.medians(measure)


async def first_token(server: Server, tokens: int) -> Figures:
    async def measure() -> Figures:
        call = Call(server.ids(tokens), 1)
        start = await server.run([call], streams=False)
        return {"first_token_ms": 1e3 * (call.ended - start)}

    return await server.medians(measure)


async def at_once(server: Server, calls: Sequence[Call]) -> Figures:
    start = await server.run(calls, streams=False)
    return {"tokens_per_second": sum(call.new_tokens for call in calls) / (max(call.ended for call in calls) - start)}


async def job(server: Server, requests: int) -> Figures:
    """All at once, each with 800 to 1,200 tokens in and 150 to 250 out."""
    return await at_once(server, chat_calls(server, requests, (800, 1200)))


async def shared_prefix(server: Server, chats: int) -> Figures:
    """All at once, each with 50 to 150 tokens after a system prompt of 4,000 that the server has not seen."""
    return await at_once(server, chat_calls(server, chats, (50, 150), server.ids(4000)))


async def arrivals(server: Server, per_second: int) -> Figures:
    """The job's requests as a Poisson process, for 12 seconds."""
    calls = chat_calls(server, 12 * per_second, (800, 1200))
    waits = random.Random(5)
    for call, delay in zip(calls, itertools.accumulate(waits.expovariate(per_second) for _ in calls), strict=True):
        call.delay = delay
    await server.run(calls, streams=True)
    gaps = [end - start for call in calls for start, end in itertools.pairwise(call.token_times)]
    token_seconds = [(call.token_times[-1] - call.token_times[0]) / (call.new_tokens - 1) for call in calls]
    return {
        "median_token_ms": 1e3 * statistics.median(token_seconds),
        "gap_99th_percentile_ms": 1e3 * statistics.quantiles(gaps, n=100)[-1],
        "median_first_token_ms": 1e3 * statistics.median(call.token_times[0] - call.sent for call in calls),
    }


KINDS: dict[str, Callable[[Server, int], Awaitable[Figures]]] = {
    "decode": decode,
    "first-token": first_token,
    "job": job,
    "arrivals": arrivals,
    "shared-prefix": shared_prefix,
}
WORKLOADS = (
    *(f"decode:{batch}" for batch in (1, 8, 64, 256)),
    *(f"first-token:{tokens}" for tokens in (2048, 8192, 32768)),
    "arrivals:12",
    "shared-prefix:256",
    "job:512",
)


def measure_workload(server: Server, workload: str) -> Figures:
    kind, _, size = workload.partition(":")
    if kind not in KINDS or not size.isdecimal():
        raise SystemExit(f"{workload} is not a workload. It is one of {', '.join(KINDS)}, a colon and a number.")

    async def warm_and_measure() -> Figures:
        await server.run([Call(server.ids(1000), 4) for _ in range(4)], streams=False)
        return await KINDS[kind](server, int(size))

    return asyncio.run(warm_and_measure())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="such as http://127.0.0.1:8000; a key is taken from OPENAI_API_KEY")
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=f"by default {' '.join(WORKLOADS)}")
    parser.add_argument("--body", type=json.loads, default={}, help="JSON to add to each request, such as its model")
    parser.add_argument("--stream-body", type=json.loads, default={}, help="the same for streamed requests alone")
    parser.add_argument("--repeats", type=int, default=3, help="runs of decode and first-token, for a median")
    parser.add_argument("--scale", type=int, default=1, help="divides lengths and token ids, for a tiny model")
    options = parser.parse_args()
    server = Server(options.url, options.body, options.stream_body, options.scale, options.repeats)
    for workload in options.workloads:
        figures = {name: round(value, 2) for name, value in measure_workload(server, workload).items()}
        print(json.dumps({"workload": workload, **figures}), flush=True)


if __name__ == "__main__":
    main()
