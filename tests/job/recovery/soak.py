#!/usr/bin/env python3
"""Serves idle gaps, long prefills and bursts of requests on overloaded cores, and fails on any verdict.

Usage: tests/job/recovery/soak.py PATH_OF_LOCKSTEP [--minutes 30]
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FIXTURE = Path(__file__).resolve().parents[2] / "fixtures" / "llama"
CONTEXT = 4096
SHAPE = {"hidden_size": 384, "intermediate_size": 1536, "head_dim": 64, "max_position_embeddings": CONTEXT}


def make_model(folder):
    folder.mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURE / name, folder)
    (folder / "config.json").write_text(json.dumps(json.loads((FIXTURE / "config.json").read_text()) | SHAPE))
    return folder


@contextlib.contextmanager
def running(command, **options):
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def complete(port, prompt, new_tokens):
    call = {"model": "soak", "prompt": prompt, "max_tokens": new_tokens, "ignore_eos": True}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(call), {"Content-Type": "application/json"})
        response = connection.getresponse()
        body = json.load(response)
    if response.status != 200:
        sys.exit(f"A request failed: {body}")
    return body["usage"]


def soak(port, options):
    draw = random.Random(options.seed)
    usages, loads = [], []
    end = time.monotonic() + 60 * options.minutes
    with ThreadPoolExecutor(8) as pool:
        while time.monotonic() < end:
            long_prefill = draw.random() < 0.4
            lengths = [draw.randrange(2000, CONTEXT - 200)] if long_prefill else [8] * draw.randint(1, 8)
            prompts = [[draw.randrange(3, 400) for _ in range(length)] for length in lengths]
            usages += pool.map(complete, [port] * len(prompts), prompts, [draw.randint(16, 160) for _ in prompts])
            loads.append(os.getloadavg()[0])
            time.sleep(max(0, min(draw.expovariate(1 / options.gap), end - time.monotonic())))
    print(
        f"{len(usages)} requests, {sum(usage['prompt_tokens'] for usage in usages)} prompt tokens, "
        f"{sum(usage['completion_tokens'] for usage in usages)} new tokens; load {min(loads):.1f} to {max(loads):.1f}, "
        f"mean {sum(loads) / len(loads):.1f}, on {len(os.sched_getaffinity(0))} cores"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("lockstep")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--gap", type=float, default=15, help="the mean idle time in seconds")
    parser.add_argument("--spinners", type=int, default=2, help="busy processes a core; 0 if there is other work")
    parser.add_argument("--split", default="2:2,1:2")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for _ in range(options.spinners * len(os.sched_getaffinity(0))):
            stack.enter_context(running([sys.executable, "-c", "while True: pass"]))
        ranks = sum(int(stage.partition(":")[0]) for stage in options.split.split(","))
        job = ["--model", make_model(folder / "model"), "--random-weights", "--device", "cpu", "--ranks", ranks]
        job += ["--split", options.split, "--step-tokens", CONTEXT, "--incident-dir", folder / "incidents"]
        serve = [options.lockstep, "serve", "--json", "--port", 0, "--served-model-name", "soak", *job]
        environment = {name: value for name, value in os.environ.items() if name != "LOCKSTEP_API_KEY"}
        server = stack.enter_context(running(serve, stdout=subprocess.PIPE, env=environment))
        soak(int(json.loads(server.stdout.readline())["url"].rpartition(":")[2]), options)
        verdicts = len(list((folder / "incidents").iterdir()))
        print(f"{verdicts} verdicts in {options.minutes:g} minutes")
    return 1 if verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
