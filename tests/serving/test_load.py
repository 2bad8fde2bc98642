"""Many clients on a cache that is far too small for them get the answers that each gets alone."""

import contextlib
import json
import os
import random
import re
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from programs import family_of, serving

REQUESTS = 1000
CLIENTS = 64
WARM_UP = 200
PATH = "/v1/completions"
ALLOWED_GROWTH_KIB = 2048  # the allocator's slack


def draw_request(chance, beginnings):
    beginning = chance.choice(beginnings)[: chance.choice([0, 0, 20, 70])]
    return {
        "prompt": beginning + [chance.randrange(3, 499) for _ in range(chance.choice([1, 1, 7, 7, 30, 30, 150]))],
        "max_tokens": chance.choice([1, 2, 4, 4, 10, 10, 20, 130]),
        "temperature": chance.choice([0, 1]),
        "top_p": 0.9,
        "seed": chance.getrandbits(63),
        "logprobs": 0,
        "return_token_ids": True,
    }


def answer(server, request):
    status, reply = server.fetch("POST", PATH, request)
    assert status == 200, reply
    choice = reply["choices"][0]
    return choice["logprobs"]["token_logprobs"], (choice["token_ids"], choice["logits_digest"])


def streamed_answer(server, request, patience):
    """Hangs up after `patience` tokens, and then has no second part."""
    logprobs = []
    with contextlib.closing(server.send("POST", PATH, request | {"stream": True})) as connection:
        if patience == 0:
            return logprobs, None
        with connection.getresponse() as response:
            for line in filter(bytes.strip, response):
                (choice,) = json.loads(line.removeprefix(b"data: "))["choices"]
                if choice["finish_reason"]:
                    return logprobs, (choice["token_ids"], choice["logits_digest"])
                logprobs += choice["logprobs"]["token_logprobs"]
                if len(logprobs) == patience:
                    return logprobs, None
    raise AssertionError("The stream ended early.")


def memory_kib(server):
    """What each process has allocated and touched."""
    statuses = {own: Path(f"/proc/{own}/status").read_text() for own in family_of(server.process.pid)}
    return {own: int(re.search(r"RssAnon:\s*(\d+)", status)[1]) for own, status in statuses.items()}


class Load(unittest.TestCase):
    def crowd(self, server, requests, expected, chance):
        patiences = [chance.randrange(r["max_tokens"]) if chance.random() < 0.2 else None for r in requests]

        def ask(request, patience):
            streams = patience is not None or request["seed"] % 2
            return streamed_answer(server, request, patience) if streams else answer(server, request)

        with ThreadPoolExecutor(CLIENTS) as pool:
            found = list(pool.map(ask, requests, patiences))
        for number, ((logprobs, end), alone, patience) in enumerate(zip(found, expected, patiences, strict=True)):
            self.assertEqual((logprobs, end), alone if end else (alone[0][:patience], None), f"request {number}")
        server.wait_until_idle()

    def test_a_crowd_changes_no_bit_and_leaves_nothing_behind(self):
        # Otherwise the allocator's slack grows with the machine's cores.
        self.enterContext(mock.patch.dict(os.environ, MALLOC_ARENA_MAX="2"))
        chance = random.Random(6)
        beginnings = [[chance.randrange(3, 499) for _ in range(70)] for _ in range(3)]
        requests = [draw_request(chance, beginnings) for _ in range(REQUESTS)]
        with serving() as server:
            expected = [answer(server, request) for request in requests]

        with serving("--ranks", 2, "--kv-tokens", 480) as server:
            self.crowd(server, requests[-WARM_UP:], expected[-WARM_UP:], chance)
            before = memory_kib(server)
            self.crowd(server, requests, expected, chance)
            after = memory_kib(server)
            cancelled, preempted = (
                server.metric("sequences_total", reason="cancelled"),
                server.metric("preemptions_total"),
            )
            print(f"\n{cancelled} cancelled, {preempted} pre-empted; KiB {[*before.values()]} -> {[*after.values()]}")
            self.assertGreater(cancelled, 0)
            self.assertGreater(preempted, 0)
            self.assertGreater(server.metric("cached_prompt_tokens_total"), 0)
            if "LOCKSTEP_SANITIZED" not in os.environ:  # A sanitizer holds on to what is freed.
                self.assertLess(max(after[own] - before[own] for own in before), ALLOWED_GROWTH_KIB)
