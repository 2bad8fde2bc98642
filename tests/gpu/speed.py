"""The speed of full-size models with random weights, each figure against its target."""

import json
import tempfile
import time
from pathlib import Path

import checkpoints
import peer
from loads import first_token_time, peak_bytes, random_ids, serve
from programs import as_prompts

LONG_CONTEXT = ("--prompt-tokens", 32768, "--new-tokens", 64, "--context", 33000, "--kv-tokens", 33000, "--repeats", 1)


def bench(programs, model, *options, **environment):
    (result,) = programs.lines("bench", programs.scratch / model, "--random-weights", *options, **environment)
    return result


def rate(result):
    return result["decode_tokens_per_second"]


def describe(result):
    return (
        f"{rate(result):.1f} tok/s, {result['floor_fraction']:.1%} of the floor;"
        f" first token in {result['first_token_seconds'] * 1e3:.1f} ms"
    )


def check_decode(programs, _):
    plain = bench(programs, "llama-8b")
    target = 0.8 if "H200" in plain["device"] else 0.85
    copy_speed = f"copies at {plain['copy_bytes_per_second'] / 1e12:.2f} TB/s"
    programs.expect(plain["floor_fraction"] >= target, f"llama-8b: {describe(plain)}; {copy_speed}")

    def compare(least, most, *options):
        result = bench(programs, "llama-8b", *options)
        ratio = rate(result) / rate(plain)
        programs.expect(least <= ratio <= most, f"llama-8b {options}: {describe(result)}; {ratio:.3f} of plain")

    compare(0.97, 2, "--temperature", 1, "--top-p", 0.9, "--repetition-penalty", 1.1)
    compare(0.97, 9, "--temperature", 1, "--draft", "lookup")
    compare(0.98, 1 / 0.98, "--no-recorder")
    compare(1.5, 2, "--weights", "int8")

    for share, model, *options in (
        (0, "llama-8b", "--batch", 8, "--repeats", 1),
        (0, "llama-8b", "--batch", 32, "--repeats", 1),
        (0.65, "llama-8b", "--batch", 64),
        (0.7, "llama-8b", *LONG_CONTEXT),
        (0.55, "llama-1b"),
        (0.75, "gpt-j-6b"),
        (0.85, "qwen-32b", "--kv-tokens", 8192, "--repeats", 1),
    ):
        result = bench(programs, model, *options)
        programs.expect(result["floor_fraction"] >= share, f"{model} {options}: {describe(result)}")


def check_prefill(programs, _):
    result = bench(programs, "llama-8b", "--prompt-tokens", 2048, "--new-tokens", 32, "--repeats", 5)
    seconds, floor = result["first_token_seconds"], result["prefill_floor_seconds"]
    figures = f"{seconds * 1e3:.1f} ms, {seconds / floor:.2f} times the {floor * 1e3:.1f} ms of its products"
    programs.expect(seconds <= 1.35 * floor, f"prefill of 2,048 tokens: {figures}")


def time_long_prompts(programs, _):
    for tokens in (2048, 8192, 32768):
        sizes = ("--prompt-tokens", tokens, "--context", tokens + 64, "--kv-tokens", tokens + 64)
        result = bench(programs, "llama-8b", "--new-tokens", 64, *sizes)
        print(f"       llama-8b after {tokens} tokens: {describe(result)}")


def time_portable(programs, _):
    for options in ((), ("--weights", "int8"), ("--batch", 64), ("--prompt-tokens", 2048, "--new-tokens", 32)):
        result = bench(programs, "llama-8b", "--repeats", 1, *options, LOCKSTEP_CUDA_PORTABLE="1")
        print(f"       without Hopper's features {options}: {describe(result)}", flush=True)


def check_steps(programs, _):
    done = programs.run(programs.build / "tests/time_steps", LOCKSTEP_TEST_DEVICE="cuda")
    if done.returncode != 0:
        raise RuntimeError(done.stderr[-1500:])
    times = json.loads(done.stdout)
    share = times["share_floor_seconds"] / times["share_seconds"]
    programs.expect(
        share >= 0.7, f"a rank of 70B on 6 + 4: {times['share_seconds'] * 1e3:.2f} ms, {share:.1%} of the floor"
    )
    cost = times["four_drafts_seconds"] / times["plain_seconds"]
    programs.expect(cost <= 1.15, f"a step with four drafts costs {cost:.3f} plain ones")


def check_start(programs, _):
    """The checkpoint lies in shared memory, which is the page cache with no disk to wait for."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        time_start(programs, folder)


def time_start(programs, folder):
    checkpoints.write_llama(checkpoints.FULL_SIZE["llama-8b"], Path(folder))
    print("       the checkpoint is written", flush=True)
    # With --json, a first run would also hash the files.
    request = ("--device", "cuda", "--max-new-tokens", 1, *as_prompts([random_ids(128, 0)]))
    times = []
    for _ in range(3):
        start = time.monotonic()
        programs.run(programs.build / "bin/lockstep", "generate", "--model", folder, *request).check_returncode()
        times.append(time.monotonic() - start)
    figures = ", ".join(f"{seconds:.2f}" for seconds in times)
    programs.expect(sorted(times)[1] <= 5, f"a whole command for one token, from a checkpoint of 8B: {figures} s")

    times = []
    for _ in range(3):
        start = time.monotonic()
        with serve(programs, checkpoint=folder) as url:
            times.append(time.monotonic() - start + first_token_time(url, random_ids(128, 0)))
    figures = ", ".join(f"{seconds:.2f}" for seconds in times)
    programs.expect(sorted(times)[1] < 2, f"from a server's launch to its first token: {figures} s")


def check_offload(programs, _):
    """One launch gives the digest, the peak and the speed, since pinning so much memory is slow."""
    job = (programs.scratch / "qwen-32b", "--random-weights")
    # By default `start` tunes for throughput, and so offloads more layers than `plan` shows.
    capped = ("--gpu-memory", "24GiB", "--offload", "--tune-for", "latency")
    request = ("--max-new-tokens", 6, "--ignore-eos", *as_prompts([random_ids(300, 0)]))
    (resident,) = programs.lines("generate", *job, "--kv-tokens", 8192, *request)
    (plan,) = programs.lines("plan", *job, *capped)
    link_speed = bench(programs, "llama-1b", "--repeats", 1)["host_bytes_per_second"]
    steps = 10
    results = {}

    def run_detached():
        program = programs.build / "bin/lockstep"
        programs.lines("start", *job, *capped)
        try:
            results["answer"] = programs.run(program, "attach", "--json", *request).stdout
            start = time.monotonic()
            timed = programs.run(
                program, "attach", "--json", "--prompt-ids", 5, "--ignore-eos", "--max-new-tokens", steps
            )
            results["rate"] = len(json.loads(timed.stdout)["tokens"]) / (time.monotonic() - start)
        finally:
            programs.run(program, "stop")

    peak = peak_bytes(run_detached)
    same = json.loads(results["answer"])["logits_digest"] == resident["logits_digest"]
    programs.expect(same and peak <= 24 * 2**30, f"qwen-32b offloaded: same digest {same}, peak {peak / 2**20:.0f} MiB")
    steps_per_second = results["rate"]
    share = steps_per_second * plan["ranks"][0]["host_bytes"] / link_speed
    figures = f"{steps_per_second:.2f} tok/s, {share:.1%} of the link's {link_speed / 1e9:.1f} GB/s"
    programs.expect(share >= 0.85, f"qwen-32b offloaded: {figures}")


def time_peer(*_):
    tokens_per_second = peer.decode_tokens_per_second(checkpoints.FULL_SIZE["llama-8b"])
    print(f"       compiled transformers: {tokens_per_second:.1f} tok/s", flush=True)
