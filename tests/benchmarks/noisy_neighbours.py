#!/usr/bin/env python3
"""A stream's longest pause beside ordinary prompts and beside the largest calls that the limits allow, and each rank's
peak memory against its plan. The exit code is 1 if a pause is more than twice the ordinary one, or a plan is passed.

Usage: noisy_neighbours.py [--seconds N] PATH_OF_LOCKSTEP MODEL [JOB OPTIONS...]
The model needs a tokenizer and a chat template; --random-weights will do.
"""

import argparse
import collections
import contextlib
import http.client
import json
import multiprocessing
import os
import random
import re
import resource
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.synchronize import Event
from pathlib import Path

COMPLETIONS = "/v1/completions"
CHAT = "/v1/chat/completions"
MAX_BIASES = 1024
MAX_BODY = 4 << 20
MAX_PROMPTS = 2048
MIB = 1 << 20
TIMEOUT = 600  # seconds
WORDS = ("the", "of", "and", "to", "in", "is", "that", "it", "was", "for", "on", "are", "as", "with", "they", "from")


@dataclass
class Load:
    """So many callers each send one call after another."""

    name: str
    callers: int
    path: str
    body: Callable[[], dict]
    idle_connections: int = 0


def text(size: int) -> str:
    """Of so many bytes, and unlike any other, so that the prefix cache is no help."""
    paragraph = " ".join(random.choices(WORDS, k=1000)) + " "
    return (paragraph * (size // len(paragraph) + 1))[:size]


def loads(context: int, vocabulary: int) -> list[Load]:
    def ids(count: int) -> list[int]:
        return random.choices(range(3, vocabulary), k=count)

    def ordinary() -> dict:
        return {"prompt": ids(min(2000, context // 2)), "max_tokens": 32, "ignore_eos": True}

    stops = [f"{number:02}".ljust(1024, "x") for number in range(64)]
    biases = dict.fromkeys(range(vocabulary), 0.5)
    heavy = {"stop": stops, "logit_bias": biases, "frequency_penalty": 1, "ignore_eos": True}
    scored = {"n": 128, "max_tokens": 128, "logprobs": True, "top_logprobs": 20, "ignore_eos": True}
    turns = [{"role": ("user", "assistant")[number % 2], "content": text(200)} for number in range(16383)]
    return [
        Load("ordinary prompts", 4, COMPLETIONS, ordinary),
        Load("ordinary, 800 idle connections", 4, COMPLETIONS, ordinary, idle_connections=800),
        Load("4 prompts, n 128, 64 stops of 1 KB", 1, COMPLETIONS, lambda: {"prompt": ["a"] * 4, "n": 128} | heavy),
        Load("2,048 prompts, the same stops", 1, COMPLETIONS, lambda: {"prompt": ["a"] * MAX_PROMPTS} | heavy),
        Load("n 128, top_logprobs 20, whole", 2, CHAT, lambda: {"messages": turns[:1]} | scored),
        Load("15 prompts of 243 KB", 32, COMPLETIONS, lambda: {"prompt": [text(243_000) for _ in range(15)]}),
        Load("a prompt of 4 MiB", 8, COMPLETIONS, lambda: {"prompt": text(MAX_BODY - 100)}),
        Load("a million token ids", 8, COMPLETIONS, lambda: {"prompt": [5] * 1_000_000}),
        Load("16,383 messages", 8, CHAT, lambda: {"messages": turns, "max_tokens": 16}),
        Load("prompts that fill the context", 2, COMPLETIONS, lambda: {"prompt": ids(context - 17), "n": 2}),
    ]


@contextlib.contextmanager
def request(port: int, path: str, body: bytes | None = None) -> Iterator[http.client.HTTPResponse]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)) as connection:
        connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
        yield connection.getresponse()


def metrics(port: int) -> str:
    with request(port, "/metrics") as response:
        return response.read().decode()


def known_tokens(port: int) -> int:
    """How many ids from 0 are in the vocabulary: enough for the most biases, unless it is a test's tiny model."""
    with request(port, COMPLETIONS, json.dumps({"prompt": [MAX_BIASES - 1], "max_tokens": 1}).encode()) as response:
        return MAX_BIASES if response.status == 200 else 256


def share_event(event: Event) -> None:
    global load_ended
    load_ended = event


def longest_pause(port: int, tokens: int) -> float:
    """Between two tokens of a stream, until the load ends. It has a process of its own, to be free of the others."""
    body = {"prompt": [5], "max_tokens": tokens, "ignore_eos": True, "stream": True, "logprobs": 0}
    longest = 0.0
    while True:
        with request(port, COMPLETIONS, json.dumps(body).encode()) as response:
            assert response.status == 200, response.read()
            last = None
            for line in filter(bytes.strip, response):
                now = time.perf_counter()
                assert not line.startswith(b'data: {"error"'), line
                longest, last = max(longest, now - (last or now)), now
                if load_ended.is_set():
                    return longest


def keep_calling(port: int, load: Load, deadline: float) -> list[int]:
    statuses = []
    while not statuses or time.monotonic() < deadline:
        with request(port, load.path, json.dumps(load.body()).encode()) as response:
            while response.read(MIB):
                pass
            statuses.append(response.status)
    return statuses


def apply(port: int, load: Load, seconds: float) -> collections.Counter:
    """Returns how many calls got each status."""
    with contextlib.ExitStack() as idle, ThreadPoolExecutor(load.callers) as callers:
        for _ in range(load.idle_connections):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        deadline = time.monotonic() + seconds
        calling = [callers.submit(keep_calling, port, load, deadline) for _ in range(load.callers)]
        return collections.Counter(status for caller in calling for status in caller.result())


def measure(port: int, load: Load, seconds: float, tokens: int, streamer: Executor, ended: Event) -> float:
    ended.clear()
    start = time.monotonic()
    stream = streamer.submit(longest_pause, port, tokens)
    try:
        statuses = apply(port, load, seconds)
    finally:
        ended.set()
    pause, took = stream.result(), time.monotonic() - start
    calls = ", ".join(f"{count} x {status}" for status, count in sorted(statuses.items()))
    print(f"{load.name:36} {load.callers:3} callers {pause * 1e3:8.1f} ms   {calls} in {took:.0f} s", flush=True)
    assert statuses.keys() <= {200, 400, 429}, statuses
    while "\nlockstep_open_sequences 0\n" not in metrics(port):
        time.sleep(0.05)
    return pause


def sample_memory(port: int, peaks: dict[int, int], finished: threading.Event) -> None:
    while not finished.wait(0.1):
        for rank, size in re.findall(r'rank_memory_bytes\{rank="(\d+)"\} (\d+)', metrics(port)):
            peaks[int(rank)] = max(peaks[int(rank)], int(size))


def resident_peak(process_id: int) -> int:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())[1]) << 10


def local_ranks(process_id: int) -> Iterator[tuple[int, int]]:
    """The rank and the process of each that descends from this process."""
    for children in Path(f"/proc/{process_id}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            if found := re.search(r"\0rank\0(\d+)\0", Path(f"/proc/{child}/cmdline").read_text()):
                yield int(found[1]), child
            yield from local_ranks(child)


def report_memory(plan: dict, peaks: dict[int, int], server: int) -> bool:
    """Whether every rank has kept to its plan. Samples can miss a peak, so a CPU rank's is also asked of the kernel."""
    for rank, process_id in local_ranks(server):
        if plan["ranks"][rank]["device"].lower().startswith("cpu"):
            peaks[rank] = max(peaks[rank], resident_peak(process_id))
    within = True
    for rank in plan["ranks"]:
        planned = sum(rank[f"{part}_bytes"] for part in ("weight", "kv", "workspace", "overhead"))
        peak = peaks[rank["rank"]]
        seen = f"{peak / MIB:,.0f} MiB" if peak else "not reported"
        print(f"Rank {rank['rank']}: peak {seen}, plan {planned / MIB:,.0f} MiB")
        within &= peak <= planned
    print(f"The server: peak {resident_peak(server) / MIB:,.0f} MiB")
    return within


def run(server: subprocess.Popen, plan: dict, seconds: float) -> bool:
    port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
    tokens = min(plan["context"] - 1, 1000)
    ordinary, *largest = loads(plan["context"], known_tokens(port))
    processes = multiprocessing.get_context("spawn")
    ended, finished, peaks = processes.Event(), threading.Event(), collections.defaultdict(int)
    with ProcessPoolExecutor(1, processes, share_event, (ended,)) as streamer, ThreadPoolExecutor(1) as sampler:
        sampling = sampler.submit(sample_memory, port, peaks, finished)
        try:
            streamer.submit(os.getpid).result()
            apply(port, ordinary, 1)  # A warm-up.
            usual = measure(port, ordinary, seconds, tokens, streamer, ended)
            worst = max(measure(port, load, seconds, tokens, streamer, ended) for load in largest)
        finally:
            finished.set()
        sampling.result()
    print(f"The longest pause is {worst / usual:.2f} times the ordinary one.")
    return report_memory(plan, peaks, server.pid) and worst <= 2 * usual


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for which each load starts new calls")
    parser.add_argument("lockstep")
    parser.add_argument("model")
    parser.add_argument("options", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    os.environ.pop("LOCKSTEP_API_KEY", None)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    job = ["--json", "--model", given.model, "--tune-for", "throughput", *given.options]
    plan = json.loads(subprocess.check_output([given.lockstep, "plan", *job]))
    serve = [given.lockstep, "serve", "--port", "0", "--max-queue", str(MAX_PROMPTS + 1), "--no-recover", *job]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            return 0 if run(server, plan, given.seconds) else 1
        finally:
            server.terminate()


if __name__ == "__main__":
    sys.exit(main())
