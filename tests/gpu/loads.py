"""Full-size models with random weights: their memory, their speed, and how serving feels."""

import contextlib
import itertools
import json
import random
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pynvml
from programs import as_prompts

TESTS = Path(__file__).resolve().parents[1]


def random_ids(count, seed):
    return random.Random(seed).choices(range(1000, 50000), k=count)


def peak_bytes(work):
    """The most that NVML sees in use, beyond what was before, while `work` runs."""
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    before = peak = pynvml.nvmlDeviceGetMemoryInfo(gpu).used
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work)
        while not running.done():
            peak = max(peak, pynvml.nvmlDeviceGetMemoryInfo(gpu).used)
            time.sleep(0.005)
        running.result()
    return peak - before


def planned_bytes(programs, job):
    (plan,) = programs.lines("plan", *job)
    return sum(rank[f"{part}_bytes"] for rank in plan["ranks"] for part in ("weight", "kv", "workspace", "overhead"))


def expect_planned_memory(programs, job, new_tokens):
    """The prompts fill every step and the whole cache, and end at different times, so every bucket is recorded."""
    planned = planned_bytes(programs, job)
    prompts = [random_ids(1900 if seed >= 64 else 370, seed) for seed in range(68)]
    load = ("--max-new-tokens", new_tokens, "--repetition-penalty", 1.13, "--eos-token-id", 198, *as_prompts(prompts))
    peak = peak_bytes(lambda: programs.lines("generate", *job, *load))
    figures = f"peak {peak / 2**20:.0f} MiB, plan {planned / 2**20:.0f} MiB ({peak / planned - 1:+.1%})"
    programs.expect(0.97 <= peak / planned <= 1 and peak < 24e9, f"memory of {job[0].name} {job[1:]}: {figures}")


def check_memory(programs, _):
    jobs = [
        ("llama-8b", (), 24),
        ("gpt-j-6b", ("--gpu-memory", "24GB"), 64),
        ("llama-1b", (), 24),
        ("llama-1b", ("--ranks", 2), 4),
    ]
    for name, options, new_tokens in jobs:
        expect_planned_memory(programs, (programs.scratch / name, "--random-weights", *options), new_tokens)


def complete(url, body):
    request = urllib.request.Request(
        f"{url}/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    return urllib.request.urlopen(request, timeout=120)


def token_times(url, prompt, new_tokens):
    """When the request was sent, and when each of its tokens came."""
    body = {"prompt": prompt, "max_tokens": new_tokens, "temperature": 0, "stream": True, "logprobs": 0}
    times = [time.perf_counter()]
    with complete(url, body) as reply:
        return times + [time.perf_counter() for line in reply if line.startswith(b"data: {")]


def first_token_time(url, prompt):
    sent, answered, *_ = token_times(url, prompt, 1)
    return answered - sent


@contextlib.contextmanager
def serve(programs, *options, model="llama-8b", checkpoint=None):
    """The URL of a server."""
    weights = (checkpoint,) if checkpoint else (programs.scratch / model, "--random-weights")
    job = ("--model", *weights, "--device", "cuda", *map(str, options))
    command = [programs.build / "bin/lockstep", "serve", "--port", "0", "--json", *job]
    with subprocess.Popen(command, env=programs.environment(), stdout=subprocess.PIPE) as server:
        try:
            yield json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


def expect_cached_prefix_pays(programs, url):
    """A chat's next turn is its first, and 20 tokens more."""
    token_times(url, random_ids(3000, 0), 4)
    cold, warm = (
        statistics.median(first_token_time(url, random_ids(4000, n) + random_ids(more, 5)) for n in (1, 2, 3))
        for more in (0, 20)
    )
    programs.expect(cold >= 5 * warm, f"first token: {cold * 1e3:.0f} ms, or {warm * 1e3:.0f} ms with 4,000 cached")


def check_serving(programs, _):
    with serve(programs) as url:
        expect_cached_prefix_pays(programs, url)

        with ThreadPoolExecutor(4) as pool:
            streams = [pool.submit(token_times, url, random_ids(50, 10 + i), 300) for i in range(4)]
            time.sleep(0.5)
            sent, answered, *_ = token_times(url, random_ids(8000, 4), 1)
        gaps = [pair for stream in streams for pair in itertools.pairwise(stream.result()[1:])]
        pause = max(end - start for start, end in gaps if end > sent and start < answered)
        figures = f"{pause * 1e3:.0f} ms, while 8,000 tokens are read in {(answered - sent) * 1e3:.0f} ms"
        programs.expect(pause <= 0.05, f"longest pause of 4 streams: {figures}")


def run_workloads(programs, workloads, *options):
    """The benchmark's lines of JSON. With no tokenizer, only scores give each token a chunk."""
    with serve(programs, *options) as url:
        benchmark = (TESTS / "benchmarks/openai_server.py", url, *workloads, "--stream-body", '{"logprobs": 0}')
        done = programs.run(sys.executable, *benchmark)
    if done.returncode != 0:
        raise RuntimeError(done.stderr[-1000:])
    return done.stdout


def time_workloads(programs, _):
    """Those on which docs/performance.md compares servers."""
    print(run_workloads(programs, ()), end="", flush=True)


def check_throughput(programs, _):
    def speed(*options):
        return json.loads(run_workloads(programs, ("job:512",), *options))["tokens_per_second"]

    default = speed()
    by_hand = speed("--tune-for", "latency", "--context", 8192, "--kv-tokens", 440_000, "--max-sequences", 512)
    figures = f"{default:,.0f} tokens/s with no options, {by_hand:,.0f} with sizes set by hand"
    programs.expect(default >= by_hand, f"512 requests at once: {figures}")


def check_neighbours(programs, _):
    model = shutil.copytree(programs.scratch / "llama-8b", programs.scratch / "llama-8b-with-text")
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(TESTS / "fixtures/llama" / name, model)
    benchmark = (TESTS / "benchmarks/noisy_neighbours.py", "--seconds", 3, programs.build / "bin/lockstep", model)
    done = programs.run(sys.executable, *benchmark, "--random-weights", "--context", 8192)
    programs.expect(done.returncode == 0, f"beside the largest calls:\n{done.stdout}{done.stderr[-1000:]}")
