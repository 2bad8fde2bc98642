"""What a cluster relies on, with ranks that share the card: cheap links, true predictions, and the ranks' own checks."""

import json
import multiprocessing
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import torch
from speed import bench, rate

TURNS = 1000


def take_turns(turn, own, times):
    """Times a kernel that does next to nothing: in the first process alone, and then in both by turns."""
    value = torch.zeros(1, device="cuda")
    for index in [*range(TURNS), *range(TURNS, 2 * TURNS, 2)] if own == 0 else range(TURNS + 1, 2 * TURNS, 2):
        while turn.value != index:
            pass
        start = time.perf_counter()
        value.add_(1)
        torch.cuda.synchronize()
        times[index] = 1e3 * (time.perf_counter() - start)
        turn.value += 1


def time_switch():
    """What the driver takes to hand the GPU from one process to another. Ranks on cards of their own are spared it."""
    spawning = multiprocessing.get_context("spawn")
    turn, times = spawning.RawValue("q"), spawning.RawArray("d", 2 * TURNS)
    processes = [spawning.Process(target=take_turns, args=(turn, own, times), daemon=True) for own in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
    return statistics.median(times[TURNS:]) - statistics.median(times[:TURNS])


def check_links(programs, _):
    switch = time_switch()
    for model in ("llama-1b", "llama-8b"):
        alone = 1e3 / rate(bench(programs, model, "--kv-tokens", 4096))
        for stages in (2, 4):
            staged = 1e3 / rate(bench(programs, model, "--kv-tokens", 4096, "--ranks", stages, "--stages", stages))
            added = (staged - alone) / stages
            link = (added - switch) * stages / (stages - 1)
            programs.expect(
                link < 0.2,
                f"{model} in {stages} stages: {staged:.3f} ms a token against {alone:.3f}, or {added:.3f} more for each"
                f" stage. Less a switch of {switch:.3f} for each, a link takes {link:.3f}",
            )


def check_decay(programs, _):
    """The head is the last that a round of checks comes to."""
    job = (programs.scratch / "llama-8b", "--random-weights", "--context", 16384, "--kv-tokens", 16384, "--no-recover")
    request = ("--prompt-ids", "5,17,9", "--ignore-eos", "--max-new-tokens", 16000)
    cases = {
        "busy": ("generate", "rank=0,step=5,site=logits", *request),
        "idle": ("serve", "rank=0,step=0,site=logits", "--port", 0),
    }

    def run(name):
        command, drill, *options = cases[name]
        start = time.monotonic()
        done = programs.lockstep(command, *job, "--inject", f"{drill},fault=decay", *options, timeout=70)
        seconds = time.monotonic() - start
        named = done.returncode == 3 and '"decayed"' in done.stdout
        programs.expect(named and seconds < 60, f"decay, {name}: {seconds:.0f} s from the start: {done.stderr[:300]!r}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, cases))


def check_cost_of_checks(programs, _):
    work = ("--new-tokens", 768, "--repeats", 1, "--kv-tokens", 4096)
    pairs = [[rate(bench(programs, "llama-8b", *work, *off)) for off in ((), ("--no-checks",))] for _ in range(2)]
    checked, plain = map(statistics.mean, zip(*pairs, strict=True))
    programs.expect(checked >= 0.99 * plain, f"llama-8b: {checked:.1f} tok/s with checks, {plain:.1f} without")


def check_doctor(programs, _):
    """It leaves the rates that the predictions then go by."""
    program, report = programs.build / "bin/lockstep", programs.scratch / "report.json"
    done = programs.run(program, "doctor", "--full", "--device", "cuda", "--report", report)
    programs.expect(
        done.returncode == 0 and json.loads(report.read_text())["ok"], f"doctor:\n{done.stdout}{done.stderr}"
    )
    for model, *options in (
        ("llama-8b",),
        ("llama-8b", "--batch", 64),
        ("llama-8b", "--weights", "int4"),
        ("llama-1b",),
    ):
        result = bench(programs, model, "--repeats", 1, "--new-tokens", 128, *options)
        share = result["predicted_tokens_per_second"] / rate(result)
        programs.expect(abs(share - 1) <= 0.2, f"{model} {options}: {rate(result):.0f} tok/s, predicted {share:.0%}")
